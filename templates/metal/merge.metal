// Joins the partial results of split rows, in the order of their keys. The grid is that of the attention step, and the
// threadgroups of a tile's parts share out its rows, one to a SIMD-group.

constant constexpr int lane_elements = ceil_div(value_dim, 32);

KERNEL(merge) {
  const WorkItem item(arguments, POSITION);
  const int parts = item.share.parts;
  if (item.is_idle() || parts == 1) return;
  for (int r = item.share.part + item.simd * parts; r < item.rows(); r += simds * parts) {
    float reference = initial_reference;
    for (int part = item.lane; part < parts; part += 32)
      reference = max(reference, partial_state(item, part, r)[value_dim]);
    reference = simd_max(reference);

    float sum = 0;
    float weighted[lane_elements] = {};
    for (int part = 0; part < parts; ++part) {
      const device float* state = partial_state(item, part, r);
      const float factor = correction(state[value_dim], reference);
      sum = fma(factor, state[value_dim + 1], sum);
      UNROLL for (int i = 0; i < lane_elements; ++i) {
        if (32 * i + item.lane < value_dim) weighted[i] = fma(factor, state[32 * i + item.lane], weighted[i]);
      }
    }
    const RowOutput output(item, r, reference, sum, item.lane == 0, false);
    UNROLL for (int i = 0; i < lane_elements; ++i) output.store(item, 32 * i + item.lane, weighted[i]);
  }
}
