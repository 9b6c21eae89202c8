// Loading queries, with `q_norm` and `rope`.
// Needs: has_q_norm, head_dim, pe_dim, q_norm, q_pe_rows, q_rows, rope_freq, rope_pairs, rope_pos, scale.

#pragma once

#include "gpu/rope.h"
#include "gpu/work.h"

CONSTEXPR bool prepares_queries = has_q_norm || rope_pairs > 0;

// One warp applies both to the query of row `r`, in place.
template <class Elements>
INLINE void prepare_query(CONSTANT Arguments& arguments, const THREAD WorkItem& item, int r, Elements query) {
  const float position = rope_pos(arguments, item.tile.sequence, item.row(arguments, r));
  normalise_and_rotate<head_dim, has_q_norm, rope_pairs>(
      arguments, query, [&](int d) { return q_norm(arguments, d); },
      [&](int pair) { return rounded_mul(position, rope_freq(arguments, pair)); });
}

// One warp loads and prepares a row and its rotary part, as f32.
INLINE void load_unscaled_query(CONSTANT Arguments& arguments, const THREAD WorkItem& item, int r,
                                SHARED float* query) {
  const auto q = q_rows(arguments);
  const auto q_pe = q_pe_rows(arguments);
  for (int d = lane_index(); d < head_dim + pe_dim; d += warp_size) {
    query[d] = !item.is_active(r) ? 0
               : d < head_dim     ? q.load(item.row_in(q, r), d)
                                  : q_pe.load(item.row_in(q_pe, r), d - head_dim);
  }
  if constexpr (prepares_queries) {
    warp_barrier();
    prepare_query(arguments, item, r, SharedFloats{query});
    warp_barrier();
  }
}

INLINE void load_query(CONSTANT Arguments& arguments, const THREAD WorkItem& item, int r, SHARED float* query) {
  load_unscaled_query(arguments, item, r, query);
  const float factor = scale(arguments, item.tile.sequence, item.row(arguments, r));
  for (int d = lane_index(); d < head_dim + pe_dim; d += warp_size) query[d] *= factor;
}
