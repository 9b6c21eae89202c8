// The copies of the mma family. A key tile is consumed as a few slices of K's columns and then of V's. They pass
// through a pipeline of `stages` slots, so that `stages - 1` slices are in flight while one is multiplied.
// Needs: block_rows, dequantises_keys, dequantises_values, key_slice, pe_dim, raw_key_pitch, raw_value_pitch,
// slot_bytes, staged_bytes, stages, tile_keys, value_dim, value_is_key, value_slice.

#pragma once

#include "cuda/sm80/block_loads.cuh"
#include "cuda/sm80/raw_tile.cuh"

constexpr int value_columns = ceil_div(value_dim, 16) * 16;
constexpr int key_slices = ceil_div(depth, key_slice);
constexpr int value_slices = value_is_key ? 0 : ceil_div(value_columns, value_slice);
constexpr int tile_slices = key_slices + value_slices;
static_assert(!value_is_key || key_slices == 1, "V is read from the slot that holds K");
static_assert(key_slice % 64 == 0 && value_slice % 64 == 0 && stages >= 2);

using QueryTile = SharedTile<block_rows>;
using Slice = SharedTile<tile_keys>;
constexpr int query_bytes = ceil_div(depth, 64) * QueryTile::slab_bytes;
static_assert(query_bytes + stages * slot_bytes + staged_bytes <= shared_bytes);

// What a slice holds instead, where the pitch is not 0.
using RawKeys = RawTile<KeyCache, raw_key_pitch>;
using RawValues = RawTile<ValueCache, raw_value_pitch>;

template <int value>
struct Constant {
  constexpr operator int() const { return value; }
};

// A loop whose index is a constant expression in its body.
template <int end, int index = 0, class Body>
INLINE void unrolled(Body body) {
  if constexpr (index < end) {
    body(Constant<index>());
    unrolled<end, index + 1>(body);
  }
}

class SlicePipeline {
 public:
  // Starts the queries and the first slices.
  INLINE SlicePipeline(const Arguments& arguments, const WorkItem& item, u32 shared)
      : arguments_(arguments), item_(item), shared_(shared), walk_(arguments, item) {
    load_query_tile(arguments, item, queries());
#pragma unroll 1
    for (int i = 0; i < lookahead; ++i) advance();
    unrolled<stages - 1>([&](auto position) { start<position>(slice_in(position)); });
    cp_async_wait_block<stages - 1>();
    prepare_query_tile(arguments, item, queries());
  }

  INLINE QueryTile queries() const { return {shared_}; }
  INLINE KeyTile tile() const { return tiles_[0]; }
  INLINE KeyTile next_tile() const { return tiles_[1]; }

  // Waits for slice `index` of the current tile, and reuses the slot of the slice before it.
  template <int index>
  INLINE Slice take() {
    cp_async_wait_block<stages - 2>();
    start<index + stages - 1>(slice_in(taken_));
    taken_ = taken_ == stages - 1 ? 0 : taken_ + 1;
    return slice_in(taken_);
  }

  INLINE void advance() {
#pragma unroll
    for (int i = 1; i < lookahead; ++i) tiles_[i - 1] = tiles_[i];
    tiles_[lookahead - 1] = walk_.next(arguments_, item_);
  }

 private:
  static constexpr int lookahead = 1 + (tile_slices + stages - 2) / tile_slices;

  INLINE Slice slice_in(int slot) const { return {shared_ + query_bytes + slot * slot_bytes}; }

  // Starts the slice that is `position` after the first of the current tile. An empty group keeps the count in step.
  template <int position>
  INLINE void start(Slice slot) const {
    constexpr int index = position % tile_slices;
    constexpr bool is_key = index < key_slices;
    constexpr int first = is_key ? index * key_slice : (index - key_slices) * value_slice;
    constexpr int width = is_key ? smaller(depth - first, key_slice) : smaller(value_columns - first, value_slice);
    const KeyTile tile = tiles_[position / tile_slices];
    if (tile.exists()) {
      if constexpr (is_key && raw_key_pitch > 0) {
        RawKeys{slot.base}.start<first, width>(arguments_, item_, tile.first());
      } else if constexpr (!is_key && raw_value_pitch > 0) {
        RawValues{slot.base}.start<first, width>(arguments_, item_, tile.first());
      } else if constexpr (is_key) {
        load_slice<KeyCache, dequantises_keys, pe_dim, first, width>(arguments_, item_, slot, tile.first());
      } else {
        load_slice<ValueCache, dequantises_values, 0, first, width>(arguments_, item_, slot, tile.first());
      }
    }
    cp_async_commit();
  }

  const Arguments& arguments_;
  const WorkItem& item_;
  u32 shared_;
  KeyWalk walk_;
  KeyTile tiles_[lookahead];
  int taken_ = stages - 1;  // The slot of the last slice.
};
