// From products to weights, and from a row's running state to its output.
//
// Under softmax, scores become exponents of 2, and weights are relative to a reference near a row's largest exponent.
// With `normalize = none`, scores are weights as they are.

// Both are finite, and below the exponent of -1e38. They are so far apart that a hidden key always weighs nothing.
constant constexpr float initial_reference = -1.5e38f;
constant constexpr float hidden_exponent = -2e38f;
// A reference lags its row's maximum by up to this many doublings, which makes rescaling rare.
constant constexpr float reference_slack = 8;
constant constexpr int state_size = value_dim + 2;  // In memory: the weighted values, the reference, the sum.

INLINED float to_exponent(float logit) { return at_least(logit, hidden_exponent * ln_2) * log2_e; }
INLINED float correction(float from, float to) { return uses_softmax ? fast::exp2(from - to) : 1; }

INLINED float score_of(const thread WorkItem& item, const thread Row& row, int k_idx, float product) {
  return logit_core(item.arguments, item.tile.sequence, row, k_idx, product) * logit_factor(item.arguments);
}

// Applies the scale, the score and, unless the key is known to be visible, the mask.
INLINED float exponent_of(const thread WorkItem& item, const thread Row& row, int k_idx, float product, bool visible) {
  float result = logit_core(item.arguments, item.tile.sequence, row, k_idx, product);
  if constexpr (has_logit_factor) {
    result *= logit_factor(item.arguments) * log2_e;  // Such a logit is modest, and needs no bound.
  } else if constexpr (uses_softmax) {
    result = to_exponent(result);
  }
  if (visible || item.sees(row, k_idx)) return result;
  return uses_softmax ? float(hidden_exponent) : 0;
}

// One thread's state of one row.
struct Softmax {
  // Prepares for exponents up to `largest`. Returns the factor for the weighted values so far, which is mostly 1.
  INLINED float admit(float largest) thread {
    if (!uses_softmax || largest - reference <= reference_slack) return 1;
    const float factor = correction(reference, largest);
    reference = largest;
    sum *= factor;
    return factor;
  }

  INLINED float weigh(float exponent) thread {
    if constexpr (!uses_softmax) return exponent;
    const float weight = fast::exp2(exponent - reference);
    sum += weight;
    return weight;
  }

  // Moves the sum of a later state into this one. Returns the factor for the weighted values that belong to this one.
  INLINED float absorb(thread Softmax& later) thread {
    const float factor = correction(reference, later.reference);
    reference = later.reference;
    sum = fma(sum, factor, later.sum);
    later.sum = 0;
    return factor;
  }

  float reference = initial_reference;
  float sum = 0;  // Of the weights that this thread has seen.
};

// Says when running sums are due to move into their totals: see generator/kernel/long_sums.h.
class CarrySchedule {
 public:
  INLINED bool is_due_before(int place) thread {
    const int earlier = stretch_;
    stretch_ = place / carried_keys;
    return carries_sums && stretch_ > earlier;
  }

 private:
  int stretch_ = int_max;
};

INLINED device float* partial_state(const thread WorkItem& item, int part, int r) {
  return reinterpret_cast<device float*>(partial_memory(item.arguments)) +
         (item.slot(part) * tile_rows + r) * state_size;
}

// Writes row `r` of `out` and its `lse` or, if the row's keys are split, its state for the merge step. Several threads
// may share a row; `leader` holds in one of them. Rows and columns that do not exist are dropped.
class RowOutput {
 public:
  INLINED RowOutput(const thread WorkItem& item, int r, float reference, float sum, bool leader, bool is_partial) thread
      : row_(item.row(r)),
        r_(r),
        is_partial_(is_partial),
        has_keys_(item.is_active(r) && (!uses_softmax || has_weight(sum))) {
    if (r >= item.rows()) return;
    if (is_partial) {
      if (leader) {
        partial_state(item, item.share.part, r)[value_dim] = reference;
        partial_state(item, item.share.part, r)[value_dim + 1] = sum;
      }
    } else if (uses_softmax) {
      finish_softmax(item, reference, sum, leader);
    }
  }

  INLINED void store(const thread WorkItem& item, int d, float weighted) const thread {
    if (r_ >= item.rows() || d >= value_dim) return;
    if (is_partial_) {
      partial_state(item, item.share.part, r_)[d] = weighted;
      return;
    }
    const auto out = out_rows(item.arguments);
    const float value = has_keys_ ? weighted * factor_ * out_scale(item.arguments, item.tile.sequence, row_, d) : 0;
    item.row_in(out, r_)[d * out.element_stride] = OutFormat::Stored(value);
  }

 private:
  INLINED void finish_softmax(const thread WorkItem& item, float reference, float sum, bool leader) thread {
    if constexpr (has_sink) {
      const float exponent = to_exponent(sink(item.arguments, item.tile.sequence, row_));
      const float joint = max(reference, exponent);
      factor_ = correction(reference, joint);
      sum = sum * factor_ + correction(exponent, joint);
      reference = joint;
    }
    const bool is_weighted = item.is_active(r_) && has_weight(sum);
    const float denominator = is_weighted ? sum : 1;
    factor_ /= denominator;
    if (has_lse && leader) {
      const float lse = (reference + precise::log2(denominator)) * ln_2;
      *reinterpret_cast<device u32*>(item.row_in(lse_rows(item.arguments), r_)) =
          is_weighted ? as_type<u32>(lse) : u32(minus_infinity_bits);
    }
  }

  Row row_;
  int r_;
  bool is_partial_;
  bool has_keys_;
  float factor_ = 1;
};
