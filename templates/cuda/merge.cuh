// Joins the partial results of split rows, in the order of their keys. The grid is that of the attention step, and the
// blocks of a tile's parts share out its rows, one to a warp.

constexpr int lane_elements = ceil_div(value_dim, 32);

extern "C" __global__ void __launch_bounds__(threads) merge(const __grid_constant__ Arguments arguments) {
  const WorkItem item(arguments, block_index());
  await_earlier_step();
  if (item.is_idle() || item.parts == 1) return;
  for (int r = item.part + warp_index() * item.parts; r < item.rows(); r += threads / 32 * item.parts) {
    float reference = initial_reference;
    for (int part = lane_index(); part < item.parts; part += 32)
      reference = fmaxf(reference, partial_state(arguments, item, part, r)[value_dim]);
    reference = max_of_lanes(reference, 32);

    float sum = 0;
    float weighted[lane_elements] = {};
#pragma unroll 4
    for (int part = 0; part < item.parts; ++part) {
      const float* state = partial_state(arguments, item, part, r);
      const float factor = correction(state[value_dim], reference);
      sum += factor * state[value_dim + 1];
#pragma unroll
      for (int i = 0; i < lane_elements; ++i) {
        if (32 * i + lane_index() < value_dim) weighted[i] += factor * state[32 * i + lane_index()];
      }
    }
    const RowOutput output(arguments, item, r, reference, sum, lane_index() == 0);
#pragma unroll
    for (int i = 0; i < lane_elements; ++i) {
      if (32 * i + lane_index() < value_dim) output.store(32 * i + lane_index(), weighted[i]);
    }
  }
}
