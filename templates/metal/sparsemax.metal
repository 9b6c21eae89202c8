// A key's gap is how far its score lies below the row's peak, and its weight is what the gap leaves of the margin. One
// pass over the keys finds the peak. Each further one sets the margin to `(1 + sum of gaps) / count` over the keys
// within it, until it stops falling (Michelot's method). The last weighs the values. No score is stored.

enum class Pass { peak, margin, values, done };

// A row's threshold, and what this lane has seen of the row in the current pass.
struct RowSearch {
  // Returns the key's weight, which means something only in the last pass.
  INLINED float visit(Pass pass, float logit) thread {
    const float gap = peak - logit;
    if (pass == Pass::peak) {
      peak = max(peak, logit);
    } else if (gap < margin) {
      sum += pass == Pass::margin ? gap : margin - gap;
      ++count;
    }
    return at_least(margin - gap, 0);
  }

  // Returns whether the margin fell.
  INLINED bool tighten() thread {
    const float bound = (1 + sum_over_row(sum)) / max(sum_over_row(float(count)), 1.0f);
    const bool fell = bound < margin;
    if (fell) margin = bound;
    sum = 0;
    count = 0;
    return fell;
  }

  float peak = initial_reference;
  float margin = 1;
  float sum = 0;  // Of gaps, and in the last pass of weights.
  int count = 0;
};

KERNEL(sparsemax_attention) {
  threadgroup Quad slice[slice_quads];
  threadgroup float2 exchange[exchange_pairs];
  threadgroup i64 simd_totals[simds];
  const WorkItem item(arguments, POSITION);
  if (item.is_idle()) return;
  QueryMatrices queries;
  queries.load(item, 0);
  OutputMatrices outputs;
  RowSearch searches[row_blocks];

  // The passes share one copy of the scores' code, so that each sees the same bits.
  for (Pass pass = Pass::peak; pass != Pass::done;) {
    for (KeyWalk walk(item); walk.advance(item);) {
      const Stager stager(item, slice, walk.first_place());
      Scores scores = queries.multiply(item, stager, slice, exchange);
      const bool full = walk.is_full_and_mapped(item);
      UNROLL for (int i = 0; i < lane_keys; ++i) {
        const int k_idx = item.key_at(walk.first_place() + Holding(item).tile_key(i));
        UNROLL for (int m = 0; m < row_blocks; ++m) {
          const float logit = at_least(score_of(item, queries.rows[m], k_idx, scores.get(m, i)), hidden_exponent);
          const bool visible = full || item.sees(queries.rows[m], k_idx);
          scores.set(m, i, visible ? searches[m].visit(pass, logit) : 0);
        }
      }
      if (pass == Pass::values) outputs.add(item, stager, slice, scores);
    }
    bool fell = false;
    UNROLL for (int m = 0; m < row_blocks; ++m) {
      if (pass == Pass::peak) searches[m].peak = max_over_row(searches[m].peak);
      if (pass == Pass::margin && searches[m].tighten()) fell = true;
    }
    if (sum_over_threads(fell, POSITION, simd_totals).total == 0) pass = Pass(int(pass) + 1);
  }

  UNROLL for (int m = 0; m < row_blocks; ++m) {
    // Dividing by the weights' sum removes the margin's rounding, which every weight shares.
    const float sum = sum_over_row(searches[m].sum);
    outputs.rescale(m, sum > 0 ? 1 / sum : 0);
    outputs.write(item, m, 0, sum);
  }
}
