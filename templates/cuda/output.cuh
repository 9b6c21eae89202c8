// From scores to weights, and from a row's running state to its output.
//
// A row's state is a reference score near its largest, in units of log2, and the sums of its weights and of its
// weighted values relative to that score. With `normalize = none`, scores are weights as they are.

constexpr float initial_reference = lowest_float;  // Finite, so that no difference of scores is NaN.
constexpr int state_size = value_dim + 2;          // In memory: the weighted values, the reference, the sum.

DEVICE float hidden_score() { return uses_softmax ? minus_infinity() : 0; }
DEVICE float correction(float from, float to) { return uses_softmax ? fast_exp2(from - to) : 1; }

DEVICE float* partial_state(const Arguments& arguments, const WorkItem& item, int part, int r) {
  const i64 slot = i64(item.first_slot + part) * head_tiles + item.first_head / tile_heads;
  return static_cast<float*>(partial_memory(arguments)) + (slot * tile_rows + r) * state_size;
}

// Writes one whole row of `out`, and its `lse`. Several threads may share a row; `leader` holds in one of them.
class RowOutput {
 public:
  DEVICE RowOutput(const Arguments& arguments, const WorkItem& item, int r, float reference, float sum, bool leader)
      : arguments_(arguments),
        sequence_(item.tile.sequence),
        row_(item.row(arguments, r)),
        target_(item.row_in(out_rows(arguments), r)),
        has_keys_(item.is_active(r)) {
    if constexpr (uses_softmax) {
      has_keys_ = has_keys_ && has_weight(sum);
      if constexpr (has_sink) {
        const float logit = sink(arguments, sequence_, row_) * log2_e;
        const float joint = fmaxf(reference, logit);
        factor_ = correction(reference, joint);
        sum = sum * factor_ + correction(logit, joint);
        reference = joint;
      }
      factor_ /= sum;
      if (has_lse && leader) {
        *item.row_in(lse_rows(arguments), r) =
            item.is_active(r) && has_weight(sum) ? (reference + log2f(sum)) * ln_2 : minus_infinity();
      }
    }
  }

  DEVICE void store(int d, float weighted) const {
    target_[d * out_rows(arguments_).element_stride] = OutFormat::encode(finish(d, weighted));
  }

  template <class Format>
  DEVICE u32 encode_pair(int d, float first, float second) const {
    return Format::encode_pair(finish(d, first), finish(d + 1, second));
  }

  // `d` is even.
  template <class Format = OutFormat>
  DEVICE void store_pair(int d, float first, float second) const {
    if constexpr (out_is_aligned && sizeof(typename Format::Stored) == 2) {
      *reinterpret_cast<u32*>(target_ + d) = encode_pair<Format>(d, first, second);
    } else if constexpr (out_is_aligned) {
      *reinterpret_cast<float2*>(target_ + d) = {finish(d, first), finish(d + 1, second)};
    } else {
      store(d, first);
      store(d + 1, second);
    }
  }

 private:
  DEVICE float finish(int d, float weighted) const {
    return has_keys_ ? weighted * factor_ * out_scale(arguments_, sequence_, row_, d) : 0;
  }

  const Arguments& arguments_;
  const Sequence& sequence_;
  Row row_;
  OutFormat::Stored* target_;
  bool has_keys_;
  float factor_ = 1;
};

// Takes the place of `RowOutput` where a row's keys are split, and keeps its state for the merge step.
class PartialOutput {
 public:
  DEVICE PartialOutput(const Arguments& arguments, const WorkItem& item, int r, float reference, float sum, bool leader)
      : state_(partial_state(arguments, item, item.part, r)) {
    if (leader) store_pair(value_dim, reference, sum);
  }

  DEVICE void store(int d, float weighted) const { state_[d] = weighted; }
  DEVICE void store_pair(int d, float first, float second) const {
    if constexpr (value_dim % 2 == 0) {
      *reinterpret_cast<float2*>(state_ + d) = {first, second};
    } else {
      store(d, first);
      store(d + 1, second);
    }
  }

 private:
  float* state_;
};

// Calls `write` with the output that suits the work item, if row `r` exists.
template <class Write>
DEVICE void write_row(const Arguments& arguments, const WorkItem& item, int r, float reference, float sum, bool leader,
                      Write write) {
  if (r >= item.rows()) return;
  if (item.parts > 1) {
    write(PartialOutput(arguments, item, r, reference, sum, leader));
  } else {
    write(RowOutput(arguments, item, r, reference, sum, leader));
  }
}
