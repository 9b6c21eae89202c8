// The combine step of split-KV: it joins the partial results of a row's splits, in the order of their keys. The grid is
// that of the attention step. The blocks that began with a tile's later splits share out its rows, one to a warp.
// Needs: value_dim.

#include "gpu/attention/epilogue.h"
#include "gpu/block.h"

KERNEL(combine) {
  const WorkItem item(arguments, block_index());
  pdl_wait();
  if (item.is_idle() || item.split == 0) return;
  const int blocks = item.splits - 1;
  for (int r = item.split - 1 + warp_index() * blocks; r < item.rows(); r += warps * blocks) {
    if (!item.has_token(r)) continue;
    float row_max = initial_row_max;
    for (int split = lane_index(); split < item.splits; split += warp_size)
      row_max = max(row_max, partial_state(arguments, item, split, r)[value_dim]);
    row_max = warp_max(row_max);

    float row_sum = 0;
    float weighted[lane_elements] = {};
#pragma unroll 4
    for (int split = 0; split < item.splits; ++split) {
      const GLOBAL float* state = partial_state(arguments, item, split, r);
      const float factor = rescale_factor(state[value_dim], row_max);
      row_sum = fma(factor, state[value_dim + 1], row_sum);
#pragma unroll
      for (int i = 0; i < lane_elements; ++i) {
        const int d = warp_size * i + lane_index();
        if (d < value_dim) weighted[i] = fma(factor, state[d], weighted[i]);
      }
    }
    store_lanes(RowOutput(arguments, item, r, row_max, row_sum, lane_index() == 0), weighted);
  }
}
