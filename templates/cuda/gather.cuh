// Gathering rows into a tile of shared memory with cp.async.

#pragma once

#include "cuda/shared_tile.cuh"
#include "gpu/work.h"

// A group of threads calls `copy(row, source, exists)` for each of `rows` rows. `locate(row)` gives its source, or
// null.
//
// Eight lanes share a row in each pass. They locate the rows of eight passes at once, one each.
template <int group_threads, int rows, class Locate, class Copy>
INLINE void for_each_source(Locate locate, Copy copy) {
  static_assert(group_threads % 32 == 0);
  constexpr int pass_rows = group_threads / 8;
  constexpr int passes = ceil_div(rows, pass_rows);
  constexpr bool is_lone_warp = group_threads < threads;  // It has few registers to spare.
  const u32 own_row = threadIdx.x % group_threads / 8;
#pragma unroll(is_lone_warp ? 1 : passes)
  for (int batch = 0; batch < passes; batch += 8) {
    const u32 own_pass = batch + (passes > 1 ? threadIdx.x % 8 : 0);
    const u64 located = reinterpret_cast<u64>(locate(own_pass * pass_rows + own_row));
#pragma unroll(is_lone_warp ? 2 : 8)
    for (int pass = 0; pass < 8 && batch + pass < passes; ++pass) {
      const u64 source = passes > 1 ? __shfl_sync(all_lanes, located, pass, 8) : located;
      const u32 row = (batch + pass) * pass_rows + own_row;
      if (rows % pass_rows != 0 && row >= rows) break;
      copy(row, reinterpret_cast<const u8*>(source), (u32(source) | u32(source >> 32)) != 0);
    }
  }
}

// A group of threads fills `width` columns of a tile, from its column `first`: `columns` from each row that `locate`
// finds, and then zeros.
template <int group_threads, int columns, int width, int first = 0, int rows, class Locate>
INLINE void gather(SharedTile<rows> tile, Locate locate) {
  static_assert(columns % 8 == 0 && width % 8 == 0 && first % 8 == 0);
  const u32 own_chunk = threadIdx.x % 8;
  const u32 target_chunk = first / 8 + own_chunk;
  for_each_source<group_threads, rows>(locate, [&](u32 row, const u8* source, bool exists) {
#pragma unroll
    for (int slab = 0; slab < ceil_div(width, tile.slab_columns); ++slab) {
      const int column = slab * tile.slab_columns + own_chunk * 8;
      if (column < width)
        cp_async(tile.slab(target_chunk / 8 + slab).chunk(row, target_chunk % 8), source + 2 * column,
                 exists && column < columns);
    }
  });
}

template <class Format>
INLINE auto key_locator(Rows<Format> cache, const Arguments& arguments, const WorkItem& item, int first_position,
                        int first_column = 0) {
  return [=, &arguments, &item](int row) {
    const int k_idx = key_at(arguments, item, first_position + row);
    const auto* start = key_row(cache, arguments, item, k_idx) + first_column * cache.element_stride;
    return key_exists(arguments, item.tile.sequence, k_idx) ? start : nullptr;
  };
}
