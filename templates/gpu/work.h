// Work distribution for a block that owns a tile of query rows, and walks their keys or one split of them. Under GQA a
// tile packs the heads that share a KV head.
// Needs: classify_tile, fixed_split_tiles, group, has_token_order, heads, is_batch_invariant, is_paged, is_scheduled,
// is_sparse, key_mapped, key_outer, key_token, least_span, list_length, listed_begin, listed_block, listed_end,
// load_row, load_sequence, most_span, ordered_is_query, ordered_length, ordered_token, Row, schedule_fields,
// schedule_memory, section_head_tiles, Sequence, step_tiles, tile_heads, tile_keys, tile_tokens, token_tiles.

#pragma once

#include "gpu/formats.h"
#include "gpu/tile_walk.h"

CONSTEXPR int tile_rows = tile_tokens * tile_heads;
CONSTEXPR int head_tiles = heads / tile_heads;

// Under `sparse` a tile has one token, and tiles of keys are cut from its list, in which an entry has this many
// positions. It is a constant unless a block could dwarf the sequence.
INLINE int entry_positions(const THREAD Sequence& sequence) {
  if constexpr (listed_block <= 1024) return listed_block;
  return max(min(sequence.kv_len - sequence.first_key, int(listed_block)), 1);
}

INLINE int listed_positions(CONSTANT Arguments& arguments, const THREAD Sequence& sequence) {
  return int(min(i64(list_length(arguments)) * entry_positions(sequence), i64(int_max - 512)));
}

// Up to `tile_tokens` tokens of one sequence.
struct TokenTile {
  INLINE int q_lo() const THREAD { return max(first_query, 0); }
  INLINE int q_hi() const THREAD { return min(first_query + tokens, sequence.q_len) - 1; }
  INLINE int begin_tile() const THREAD { return is_sparse ? 0 : sequence.first_key / tile_keys; }
  INLINE int end_tile(CONSTANT Arguments& arguments) const THREAD {
    if (q_lo() > q_hi() || sequence.first_key >= sequence.kv_len) return begin_tile();
    return ceil_div(is_sparse ? listed_positions(arguments, sequence) : sequence.kv_len, tile_keys);
  }

  // Of the key tiles from `begin` up to `end`.
  INLINE TileClass classify(CONSTANT Arguments& arguments, int h_lo, int h_hi, int begin, int end) const THREAD {
    if constexpr (is_sparse) return TileClass::partial;
    return classify_tiles<tile_keys>(begin, end, sequence.first_key, sequence.kv_len - 1, [&](int lo, int hi) {
      return classify_tile(arguments, sequence, h_lo, h_hi, q_lo(), q_hi(), lo, hi);
    });
  }

  Sequence sequence;
  int tokens;       // Within the sequence's span; 0 if there is nothing to do.
  int first_query;  // Negative in a gap before the first sequence.
};

INLINE TokenTile find_token_tile(CONSTANT Arguments& arguments, TilePlace place) {
  const Sequence sequence = load_sequence(arguments, place.b);
  const int span = sequence.span_end - sequence.span_begin;
  const int length = has_token_order ? ordered_length(arguments, sequence) : is_batch_invariant ? sequence.q_len : span;
  const bool in_this_phase = least_span(arguments) <= length && length <= most_span(arguments) && place.number >= 0;
  const int tokens =
      in_this_phase ? int(max(min(span - i64(place.number) * tile_tokens, i64(tile_tokens)), i64(0))) : 0;
  return {sequence, tokens, sequence.span_begin - sequence.q_offset + (tokens > 0 ? place.number * tile_tokens : 0)};
}

INLINE TokenTile find_token_tile(CONSTANT Arguments& arguments, int index) {
  return find_token_tile(arguments, locate_tile<tile_tokens>(arguments, index));
}

// What the schedule step records of each token tile. Their work lies end to end on a line: see schedule.h. The
// record before the first has the end of that line as its `start`, and the `length` of a load.
struct TileSchedule {
  int start, length;  // On that line.
  int first_slot;     // Among the partial results, if there are several splits of a fixed length.
  int begin_tile, key_tiles;
};
static_assert(sizeof(TileSchedule) == 4 * schedule_fields, "the host reserves the records");

INLINE GLOBAL TileSchedule* tile_schedules(CONSTANT Arguments& arguments) {
  return reinterpret_cast<GLOBAL TileSchedule*>(schedule_memory(arguments)) + 1;
}

// An index in the grid, or -1 for none, and a step within that load, or 0 for its first.
struct WorkPlace {
  i64 index;
  u32 step;
};

// A block's rows, and its share of their keys. Row `r` is token `r / tile_heads` and head `r % tile_heads` of the tile.
struct WorkItem {
  INLINE WorkItem(CONSTANT Arguments& arguments, i64 index) THREAD : index_(index) { advance(arguments); }
  // Before its first `advance`. A kernel that begins so has that code only once.
  INLINE explicit WorkItem(WorkPlace place) THREAD : index_(place.index), next_step_(place.step) {}
  // A whole tile, for a kernel that deals them out itself.
  INLINE WorkItem(CONSTANT Arguments& arguments, TilePlace place, int head_tile) THREAD : index_(0) {
    first_head = head_tile * tile_heads;
    tile = find_token_tile(arguments, place);
  }
  INLINE WorkPlace next_place() const THREAD { return {is_last() ? -1 : index_, next_step_}; }

  // The items of one load follow each other in one block. Any other item is its block's last.
  INLINE bool is_last() const THREAD { return next_step_ == 0; }
  INLINE void advance(CONSTANT Arguments& arguments) THREAD {
    if (!is_scheduled(arguments)) {
      assign_whole_tile(arguments, index_);
    } else if constexpr (fixed_split_tiles > 0) {
      assign_fixed_split(arguments, index_);
    } else {
      assign_from_load(arguments, int(index_));
    }
    tile = find_token_tile(arguments, max(token_tile, 0));
  }

  INLINE bool is_spare() const THREAD { return token_tile < 0; }
  INLINE bool is_idle() const THREAD { return is_spare() || tile.tokens == 0; }
  INLINE int rows() const THREAD { return tile.tokens * tile_heads; }
  INLINE int kv_head() const THREAD { return u32(first_head) / group; }
  INLINE int head(int r) const THREAD { return first_head + u32(r) % tile_heads; }
  INLINE int query(int r) const THREAD { return tile.first_query + u32(r) / tile_heads; }
  INLINE int token(int r) const THREAD {
    return has_token_order ? ordered_token(tile.sequence, query(r)) : tile.sequence.q_offset + query(r);
  }
  // Other rows lie beyond the sequence's span, or in a hole of a token order, and are not written.
  INLINE bool has_token(int r) const THREAD { return r < rows() && (!has_token_order || token(r) >= 0); }
  // Other rows are padding: they compute on zeros, and are written as zeros.
  INLINE bool is_active(int r) const THREAD {
    return r < rows() && 0 <= query(r) && query(r) < tile.sequence.q_len && ordered_is_query(tile.sequence, query(r));
  }
  INLINE Row row(CONSTANT Arguments& arguments, int r) const THREAD {
    return load_row(arguments, tile.sequence, head(r), query(r));
  }
  template <class Format>
  INLINE GLOBAL typename Format::Stored* row_in(Rows<Format> tensor, int r) const THREAD {
    return tensor.row(tile.sequence.b, token(r), head(r));
  }
  // Of one of the tile's splits, among the partial results. A load has one for each of its ends.
  INLINE i64 slot(int number) const THREAD {
    if constexpr (fixed_split_tiles == 0) return 2 * (index_ - split + number) + (number == 0);
    return i64(first_slot + number) * head_tiles + first_head / tile_heads;
  }

  INLINE int walk_begin() const THREAD { return max(begin_tile, tile.begin_tile()); }
  INLINE int walk_end(CONSTANT Arguments& arguments) const THREAD { return min(end_tile, tile.end_tile(arguments)); }
  INLINE TileClass classify(CONSTANT Arguments& arguments, int begin, int end) const THREAD {
    return tile.classify(arguments, first_head, first_head + tile_heads - 1, begin, end);
  }

  int token_tile = 0;  // Negative for an item beyond the last.
  int first_head = 0;
  int split = 0;
  int splits = 1;
  int first_slot = 0;
  int begin_tile = 0;
  int end_tile = int_max;
  TokenTile tile;

 private:
  // Heads go in sections whose keys fit in the L2 cache. In each, the last tiles see the most keys, and so start first.
  INLINE void assign_whole_tile(CONSTANT Arguments& arguments, i64 index) THREAD {
    const i64 tiles = token_tiles(arguments);
    const int section_tiles = int(section_head_tiles(arguments));
    const int first = int(min(u64(index) / u64(tiles * section_tiles) * section_tiles, u64(head_tiles - 1)));
    const int width = min(section_tiles, head_tiles - first);
    const u64 rest = index - first * tiles;
    token_tile = int(max(tiles - 1 - i64(rest / width), i64(-1)));
    first_head = int(first + rest % width) * tile_heads;
  }

  template <class Step>
  static INLINE int token_tile_at(CONSTANT Arguments& arguments, Step step) {
    return range_holding(step, int(token_tiles(arguments)), [&](int i) { return tile_schedules(arguments)[i].start; });
  }

  INLINE void assign_fixed_split(CONSTANT Arguments& arguments, i64 index) THREAD {
    const i64 step = u64(index) / head_tiles;
    first_head = int(u64(index) % head_tiles) * tile_heads;
    token_tile = token_tile_at(arguments, step);
    const GLOBAL TileSchedule& found = tile_schedules(arguments)[token_tile];
    if (step - found.start >= found.length) {
      token_tile = -1;
      return;
    }
    split = int(step - found.start);
    splits = found.length;
    first_slot = found.first_slot;
    begin_tile = found.begin_tile + int(u64(found.key_tiles) * split / splits);
    end_tile = found.begin_tile + int(u64(found.key_tiles) * (split + 1) / splits);
  }

  // The line is repeated for each head tile. This takes the part of the load that belongs to the tile at `next_step_`.
  INLINE void assign_from_load(CONSTANT Arguments& arguments, int load) THREAD {
    const u32 line = tile_schedules(arguments)[-1].start;
    const u32 length = tile_schedules(arguments)[-1].length;
    const u32 begin = load * length;
    const u32 end = min(begin + length, line * head_tiles);
    const u32 step = max(begin, next_step_);
    token_tile = -1;
    next_step_ = 0;
    if (step >= end) return;

    const int index = token_tile_at(arguments, int(step % line));
    const GLOBAL TileSchedule& found = tile_schedules(arguments)[index];
    const u32 keys_begin = step - step % line + found.start + 1;
    const u32 keys_end = keys_begin + found.length - 1;
    const int first_load = min(keys_begin, keys_end - 1) / length;
    if (first_load > load) return;
    token_tile = index;
    first_head = step / line * tile_heads;
    split = load - first_load;
    splits = (keys_end - 1) / length - first_load + 1;
    const int tiles = int(step_tiles(arguments));
    begin_tile = found.begin_tile + int(max(begin, keys_begin) - keys_begin) * tiles;
    end_tile = found.begin_tile + min(int(min(end, keys_end) - keys_begin) * tiles, found.key_tiles);
    if (keys_end < end) next_step_ = keys_end;
  }

  i64 index_;          // In the grid.
  u32 next_step_ = 0;  // On the line, if the load goes on.
};

// Moves all threads of a block on to its next item, if it has one. That may then reuse the shared memory.
INLINE bool next_item(CONSTANT Arguments& arguments, THREAD WorkItem& item) {
  if (item.is_last()) return false;
  block_barrier();
  item.advance(arguments);
  return !item.is_idle();
}

using KeyTile = VisitedTile<tile_keys>;
using KeyWalk = TileWalk<WorkItem, tile_keys>;

// Whether the key belongs to the sequence and is in storage.
INLINE bool key_exists(CONSTANT Arguments& arguments, const THREAD Sequence& sequence, int k_idx) {
  return (sequence.first_key <= k_idx) & (k_idx < sequence.kv_len) & key_mapped(arguments, sequence, k_idx);
}

// Whether that is certain of `keys` positions from `first`. All lanes of a warp call it together.
template <int keys>
INLINE bool all_keys_exist(CONSTANT Arguments& arguments, const THREAD Sequence& sequence, int first) {
  if constexpr (is_sparse) return false;
  bool exist = sequence.first_key <= first && keys <= sequence.kv_len - first;
  if constexpr (!is_paged) return exist;
#pragma unroll
  for (int key = 0; key < keys; key += warp_size)
    exist &= key_mapped(arguments, sequence, first + min(key + lane_index(), keys - 1));
  return warp_all(exist);
}

// The key at a position among the item's tiles. It is negative where a list has none.
INLINE int key_at(CONSTANT Arguments& arguments, const THREAD WorkItem& item, int position) {
  if constexpr (!is_sparse) return position;
  const THREAD Sequence& sequence = item.tile.sequence;
  const int entry = u32(position) / entry_positions(sequence);
  const int offset = u32(position) % entry_positions(sequence);
  const int begin = listed_begin(arguments, sequence, item.first_head, item.query(0), entry);
  const int end = listed_end(arguments, sequence, item.first_head, item.query(0), entry);
  return entry < list_length(arguments) && offset < end - begin ? begin + offset : -1;
}

template <class Format>
INLINE GLOBAL typename Format::Stored* key_row(Rows<Format> cache, CONSTANT Arguments& arguments,
                                               const THREAD WorkItem& item, int k_idx) {
  const THREAD Sequence& sequence = item.tile.sequence;
  return cache.row(key_outer(arguments, sequence, k_idx), key_token(arguments, sequence, k_idx), item.kv_head());
}
