// An 8x8 SIMD-group matrix, of which a lane holds two neighbours in one row.

#pragma once

#include "gpu/basics.h"

// Of this lane's first element. The specification leaves it open, but all of Apple's GPUs agree.
INLINE int lane_row() { return (lane_index() >> 2 & 4) + (lane_index() >> 1 & 3); }
INLINE int lane_column() { return (lane_index() >> 1 & 4) + (lane_index() & 1) * 2; }

// Each argument is this lane's two elements of a matrix.
INLINE float2 multiply_add(float2 left, float2 right, float2 sum) {
  metal::simdgroup_float8x8 a, b, c, d;
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    a.thread_elements()[i] = left[i];
    b.thread_elements()[i] = right[i];
    c.thread_elements()[i] = sum[i];
  }
  metal::simdgroup_multiply_accumulate(d, a, b, c);
  return float2(d.thread_elements()[0], d.thread_elements()[1]);
}
