// A threadgroup takes one token and one KV head's group, whose heads are the rows of its matrices. Every SIMD-group
// then ranks the tile's keys alike, one to a lane, and the first one offers them. Lists come out in rising order.

static_assert(tile_tokens == 1 && tile_heads == group && tile_keys <= 32, "a lane ranks one key for the whole group");

// The sum of the group's scores for this lane's key. If the heads do not fit in registers, they take turns.
INLINED float total_of_key(const thread WorkItem& item, int first_key, thread QueryMatrices& queries,
                           threadgroup Quad* slice, threadgroup float2* exchange, threadgroup float2* subtotals) {
  const Holding own(item);
  const Stager stager(item, slice, first_key);
  float2 sums[key_blocks] = {};
  for (int first_row = 0; first_row < group; first_row += block_rows) {
    if constexpr (group > block_rows) queries.load(item, first_row);
    const Scores products = queries.multiply(item, stager, slice, exchange);
    UNROLL for (int m = 0; m < row_blocks; ++m) {
      if (first_row + own.tile_row(m) >= group) continue;
      UNROLL for (int i = 0; i < lane_keys; ++i) {
        sums[i / 2][i % 2] += score_of(item, queries.rows[m], first_key + own.tile_key(i), products.get(m, i));
      }
    }
  }
  UNROLL for (int n = 0; n < key_blocks; ++n) {
    const float2 sum = sum_over_column(sums[n]);
    if (own.row == 0 && own.first_column == 0)
      subtotals[(item.simd / column_simds * tile_keys + own.tile_key(2 * n)) / 2] = sum;
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);
  float2 totals = 0;
  UNROLL for (int simd = 0; simd < row_simds; ++simd) totals +=
      subtotals[(simd * tile_keys + item.lane % tile_keys) / 2];
  return totals[item.lane % 2];
}

// What is known of a block from some of its keys.
struct Block {
  INLINED u64 rank() const thread { return rank_of(kept != 0, level, index); }

  INLINED Block from_lane(int lane) const thread {
    return {simd_shuffle(index, ushort(lane)), simd_shuffle(level, ushort(lane)), simd_shuffle(kept, ushort(lane))};
  }

  INLINED void join(Block other) thread {
    if (other.index != index) return;
    level = max(level, other.level);
    kept |= other.kept;
  }

  int index;
  u32 level;
  u32 kept;
};

// Offers the blocks that end in this tile, and returns the last one, which may go on. So may `open`, from before.
INLINED Block offer_blocks(const thread WorkItem& item, thread TopK& best, Block block, Block open) {
  UNROLL for (int distance = 1; distance < tile_keys && distance < listed_block; distance *= 2) {
    block.join(block.from_lane(max(item.lane - distance, 0)));
  }
  block.join(open);
  const int first_index = simd_shuffle(block.index, ushort(0));
  if (open.index != first_index && open.level > 0) best.offer(item.simd == 0 && item.lane == 0 ? open.rank() : 0);
  const bool ends = simd_shuffle(block.index, ushort(min(item.lane + 1, tile_keys - 1))) > block.index;
  if (simd_any(ends)) best.offer(item.simd == 0 && ends ? block.rank() : 0);
  return block.from_lane(tile_keys - 1);
}

// The first key of the first block that starts in or after a tile.
INLINED int first_block_start(int tile) {
  return int(min((i64(tile) * tile_keys + listed_block - 1) / listed_block * listed_block, i64(int_max)));
}

KERNEL(indexer) {
  threadgroup Quad slice[slice_quads];
  threadgroup float2 exchange[exchange_pairs];
  threadgroup float2 subtotals[row_simds * tile_keys / 2];
  threadgroup u64 ranks[buffered_ranks];
  threadgroup i64 simd_totals[simds];
  WorkItem item(arguments, POSITION);
  if (item.is_idle()) return;
  // A part takes the whole of each block that starts within its share.
  const int begin = item.share.part == 0 ? 0 : first_block_start(item.share.begin_tile);
  const int end = item.share.part == item.share.parts - 1 ? int(int_max) : first_block_start(item.share.end_tile);
  item.share.begin_tile = begin / tile_keys;
  item.share.end_tile = ceil_div(end, tile_keys);

  QueryMatrices queries;
  if constexpr (group <= block_rows) queries.load(item, 0);
  const Row row = item.row(0);
  TopK best(POSITION, ranks, simd_totals);
  Block open = {0, 0, 0};
  for (KeyWalk walk(item); walk.advance(item);) {
    const float total = total_of_key(item, walk.first_place(), queries, slice, exchange, subtotals);
    const int k_idx = walk.first_place() + min(item.lane, tile_keys - 1);
    const bool visible = item.lane < tile_keys && begin <= k_idx && k_idx < end && item.sees(row, k_idx);
    const bool kept = visible && keep(arguments, item.tile.sequence.b, row.h, row.q_idx, k_idx);
    const Block block = {k_idx / listed_block, visible ? level_of(total) : 0, kept};
    if constexpr (listed_block == 1) {
      best.offer(item.simd == 0 ? block.rank() : 0);
    } else {
      open = offer_blocks(item, best, block, open);
    }
  }
  if constexpr (listed_block > 1) best.offer(item.simd == 0 && item.lane == 0 ? open.rank() : 0);
  if (item.share.parts > 1) {
    best.write_part(item);
  } else {
    best.write_list(item);
  }
}
