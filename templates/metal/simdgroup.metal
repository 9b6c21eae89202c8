// Attention in one pass, with both products on SIMD-group matrices.

INLINED void to_exponents(const thread WorkItem& item, const thread QueryMatrices& queries, int first_place,
                          bool visible, thread Scores& scores) {
  UNROLL for (int i = 0; i < lane_keys; ++i) {
    const int k_idx = item.key_at(first_place + Holding(item).tile_key(i));
    UNROLL for (int m = 0; m < row_blocks; ++m) {
      scores.set(m, i, exponent_of(item, queries.rows[m], k_idx, scores.get(m, i), visible));
    }
  }
}

INLINED void to_weights(int m, thread Softmax& state, thread Scores& scores, thread OutputMatrices& outputs) {
  float largest = hidden_exponent;
  UNROLL for (int i = 0; i < lane_keys; ++i) largest = max(largest, scores.get(m, i));
  const float factor = state.admit(max_over_row(largest));
  if (simd_any(factor != 1)) outputs.rescale(m, factor);
  UNROLL for (int i = 0; i < lane_keys; ++i) scores.set(m, i, state.weigh(scores.get(m, i)));
}

KERNEL(simdgroup_attention) {
  threadgroup Quad slice[slice_quads];
  threadgroup float2 exchange[exchange_pairs];
  const WorkItem item(arguments, POSITION);
  if (item.is_idle()) return;
  QueryMatrices queries;
  queries.load(item, 0);
  OutputMatrices outputs, totals;
  Softmax states[row_blocks], total_states[row_blocks];
  const auto carry = [&] {
    UNROLL for (int m = 0; m < row_blocks; ++m) totals.absorb(m, total_states[m].absorb(states[m]), outputs);
  };
  CarrySchedule schedule;
  for (KeyWalk walk(item); walk.advance(item);) {
    if (schedule.is_due_before(walk.first_place())) carry();
    const Stager stager(item, slice, walk.first_place());
    Scores scores = queries.multiply(item, stager, slice, exchange);
    if (walk.is_full_and_mapped(item)) {
      to_exponents(item, queries, walk.first_place(), true, scores);
    } else {
      to_exponents(item, queries, walk.first_place(), false, scores);
    }
    if constexpr (uses_softmax) {
      UNROLL for (int m = 0; m < row_blocks; ++m) to_weights(m, states[m], scores, outputs);
    }
    outputs.add(item, stager, slice, scores);
  }
  carry();
  UNROLL for (int m = 0; m < row_blocks; ++m) {
    totals.write(item, m, total_states[m].reference, sum_over_row(total_states[m].sum));
  }
}
