// Attention in one pass, with both products on SIMD-group matrices.
// Needs: after_dropout, has_dropout, uses_softmax.

#include "metal/output_matrices.metal"
#include "metal/scores.metal"

INLINE void to_exponents(constant Arguments& arguments, const thread WorkItem& item,
                         const thread QueryMatrices& queries, int first_position, bool visible, thread Scores& scores) {
#pragma unroll
  for (int i = 0; i < lane_keys; ++i) {
    const int k_idx = key_at(arguments, item, first_position + Holding().tile_key(i));
    for_each<row_blocks>([&](int m) {
      scores.set(m, i, exponent_of(arguments, item, queries.rows[m], k_idx, scores.get(m, i), visible));
    });
  }
}

INLINE void to_weights(int m, thread Softmax& state, thread Scores& scores, thread OutputMatrices& outputs) {
  float largest = lowest_score();
  for_each<lane_keys>([&](int i) { largest = max(largest, scores.get(m, i)); });
  const float factor = state.raise(max_over_row(largest));
  if (warp_any(factor != 1)) outputs.rescale(m, factor);
  for_each<lane_keys>([&](int i) { scores.set(m, i, state.weigh(scores.get(m, i))); });
}

INLINE void drop_weights(constant Arguments& arguments, const thread WorkItem& item,
                         const thread QueryMatrices& queries, int first_position, thread Scores& scores) {
#pragma unroll
  for (int i = 0; i < lane_keys; ++i) {
    const int k_idx = key_at(arguments, item, first_position + Holding().tile_key(i));
    for_each<row_blocks>([&](int m) {
      scores.set(m, i, after_dropout(arguments, item.tile.sequence, queries.rows[m], k_idx, scores.get(m, i)));
    });
  }
}

INLINE void attend(constant Arguments& arguments, const thread WorkItem& item, threadgroup Quad* slice,
                   threadgroup float2* exchange) {
  QueryMatrices queries;
  queries.load(arguments, item, 0);
  OutputMatrices outputs, totals;
  Softmax states[row_blocks], total_states[row_blocks];
  const auto carry = [&] {
    for_each<row_blocks>([&](int m) { totals.absorb(m, total_states[m].absorb(states[m]), outputs); });
  };
  CarrySchedule schedule;
  KeyWalk walk(arguments, item);
  for (KeyTile tile; (tile = walk.next(arguments, item)).exists();) {
    if (schedule.is_due_before(tile.first())) carry();
    const Stager stager(arguments, item, slice, tile.first());
    Scores scores = queries.multiply(arguments, item, stager, slice, exchange);
    if (is_full_and_mapped(arguments, item, tile)) {
      to_exponents(arguments, item, queries, tile.first(), true, scores);
    } else {
      to_exponents(arguments, item, queries, tile.first(), false, scores);
    }
    if constexpr (uses_softmax) {
      for_each<row_blocks>([&](int m) { to_weights(m, states[m], scores, outputs); });
    }
    if constexpr (has_dropout) drop_weights(arguments, item, queries, tile.first(), scores);
    outputs.add(arguments, item, stager, slice, scores);
  }
  carry();
  for_each<row_blocks>(
      [&](int m) { totals.write(arguments, item, m, total_states[m].row_max, sum_over_row(total_states[m].row_sum)); });
}

KERNEL(simdgroup_attention) {
  threadgroup Quad slice[slice_quads];
  threadgroup float2 exchange[exchange_pairs];
  WorkItem item(arguments, block_index());
  if (item.is_idle()) return;
  do {
    attend(arguments, item, slice, exchange);
  } while (next_item(arguments, item));
}
