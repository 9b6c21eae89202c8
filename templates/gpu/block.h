// Reductions and a scan over a block. All its threads call them together, and every thread gets the same bits.

#pragma once

#include "gpu/basics.h"

CONSTEXPR int warps = threads / warp_size;

// Joins the warps' own results in order. `by_warp` has room for one from each.
template <class T, class Join>
INLINE T join_warps(T of_warp, SHARED T* by_warp, Join join) {
  block_barrier();
  if (lane_index() == 0) by_warp[warp_index()] = of_warp;
  block_barrier();
  T result = by_warp[0];
  for (int warp = 1; warp < warps; ++warp) result = join(result, by_warp[warp]);
  return result;
}

template <class T>
INLINE T block_sum(T value, SHARED T* by_warp) {
  return join_warps(warp_sum(value), by_warp, [](T x, T y) { return x + y; });
}

template <class T>
INLINE T block_max(T value, SHARED T* by_warp) {
  return join_warps(warp_max(value), by_warp, [](T x, T y) { return max(x, y); });
}

// The sum over the threads before this one, and over all.
struct Scan {
  i64 before, total;
};

INLINE Scan block_scan(i64 value, SHARED i64* by_warp) {
  Scan scan = {warp_exclusive_sum(value), 0};
  block_barrier();
  if (lane_index() == warp_size - 1) by_warp[warp_index()] = scan.before + value;
  block_barrier();
  for (int warp = 0; warp < warps; ++warp) {
    if (warp < warp_index()) scan.before += by_warp[warp];
    scan.total += by_warp[warp];
  }
  return scan;
}
