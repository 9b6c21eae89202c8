// An indexer. A block takes one token and one KV head's group, and each of its first threads ranks one key of a tile.
// Lists come out in rising order. A `Totals` class sums each key's scores over the group's heads.
// Needs: buffered_ranks, group, keep, listed_block, mask, Row, Sequence, tile_heads, tile_keys, tile_tokens.

#pragma once

#include "gpu/kinds/top_k.h"

static_assert(tile_tokens == 1 && tile_heads == group && tile_keys <= threads, "a thread ranks a key for the group");

template <class Totals>
struct IndexerMemory {
  typename Totals::Memory tiles;
  u64 buffer[buffered_ranks];
  u64 key_ranks[tile_keys];
};

// Offers the blocks that end in this tile, and returns the last one, which may go on. So may `open`, from before.
INLINE u64 offer_blocks(SHARED u64* key_ranks, THREAD TopK& best, KeyTile tile, u64 key_rank, u64 open) {
  if (thread_index() < tile_keys) key_ranks[thread_index()] = key_rank;
  block_barrier();
  const int first_block = tile.first() / listed_block;
  const int blocks = (tile.first() + (tile_keys - 1)) / listed_block - first_block + 1;
  u64 rank = 0;
  if (thread_index() < blocks) {
    const i64 begin = i64(first_block + thread_index()) * listed_block - tile.first();
    const int first = int(max(begin, i64(0)));
    rank = key_ranks[first];
    for (int key = first + 1; key < min(begin + listed_block, i64(tile_keys)); ++key)
      rank = pooled(rank, key_ranks[key]);
    if (index_in(rank) == index_in(open)) rank = pooled(rank, open);
  }
  best.offer(thread_index() == 0 && index_in(open) != first_block ? open : 0);
  if (thread_index() == blocks - 1) key_ranks[0] = rank;
  block_barrier();
  open = key_ranks[0];
  best.offer(thread_index() < blocks - 1 ? rank : 0);
  return open;
}

// The first key of the first block that starts in or after a tile.
INLINE int first_block_start(int tile) {
  return int(min((i64(tile) * tile_keys + listed_block - 1) / listed_block * listed_block, i64(int_max)));
}

template <class Totals>
INLINE void select_blocks(CONSTANT Arguments& arguments, WorkItem item, SHARED IndexerMemory<Totals>& shared,
                          SHARED int* by_warp) {
  // A split takes the whole of each block that starts within its tiles.
  const bool cuts_blocks = tile_keys % listed_block != 0;
  const int begin = cuts_blocks && item.split > 0 ? first_block_start(item.begin_tile) : 0;
  const int end = cuts_blocks && item.split < item.splits - 1 ? first_block_start(item.end_tile) : int(int_max);
  if (cuts_blocks) {
    item.begin_tile = begin / tile_keys;
    item.end_tile = ceil_div(end, tile_keys);
  }

  const THREAD Sequence& sequence = item.tile.sequence;
  TopK best(shared.buffer, by_warp);
  u64 open = rank_of(false, 0, 0);
  KeyWalk walk(arguments, item);
  KeyTile tile = walk.next(arguments, item);
  Totals totals(arguments, item, shared.tiles, tile);
  for (KeyTile next; tile.exists(); tile = next) {
    next = walk.next(arguments, item);
    const int k_idx = tile.first() + min(thread_index(), tile_keys - 1);
    const Row row = item.row(arguments, 0);
    const bool is_own = thread_index() < tile_keys && (!cuts_blocks || (begin <= k_idx && k_idx < end));
    const bool visible =
        is_own && key_exists(arguments, sequence, k_idx) && (tile.is_full() || mask(arguments, sequence, row, k_idx));
    const float total = totals.take(tile, next, visible);
    // The rank that this thread's key would give its block alone.
    const u64 rank =
        rank_of(visible && keep(arguments, sequence, row, k_idx), visible ? level_of(total) : 0, k_idx / listed_block);
    if constexpr (listed_block == 1) {
      best.offer(rank);
    } else {
      open = offer_blocks(shared.key_ranks, best, tile, rank, open);
    }
  }
  if constexpr (listed_block > 1) best.offer(thread_index() == 0 ? open : 0);
  best.write(arguments, item, item.splits > 1);
}

template <class Totals>
INLINE void run_indexer(CONSTANT Arguments& arguments, SHARED IndexerMemory<Totals>& shared, SHARED int* by_warp) {
  pdl_wait();
  pdl_launch_dependents();
  WorkItem item(arguments, block_index());
  if (item.is_idle()) return;
  do {
    select_blocks(arguments, item, shared, by_warp);
  } while (next_item(arguments, item));
}
