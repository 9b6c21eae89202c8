// The epilogue: from a row's running state to its output, or to the partial result of one split.
// Needs: has_lse, has_max_scores, has_sink, lse_rows, max_scores_rows, out_is_aligned, out_rows, out_scale, OutFormat,
// partial_memory, Row, Sequence, sink, state_words, uses_softmax, value_dim.

#pragma once

#include "gpu/attention/online_softmax.h"
#include "gpu/work.h"

// The weighted values, the row max and the row sum.
INLINE GLOBAL float* partial_state(CONSTANT Arguments& arguments, const THREAD WorkItem& item, int split, int r) {
  return reinterpret_cast<GLOBAL float*>(partial_memory(arguments)) + (item.slot(split) * tile_rows + r) * state_words;
}

// Writes one whole row of `out`, its `lse` and its `max_scores`. Several threads may share a row; `leader` holds in one
// of them.
class RowOutput {
 public:
  INLINE RowOutput(CONSTANT Arguments& arguments, const THREAD WorkItem& item, int r, float row_max, float row_sum,
                   bool leader) THREAD : arguments_(arguments),
                                         sequence_(item.tile.sequence),
                                         row_(item.row(arguments, r)),
                                         target_(item.row_in(out_rows(arguments), r)),
                                         has_keys_(item.is_active(r)) {
    if constexpr (!uses_softmax) return;
    has_keys_ = has_keys_ && has_weight(row_sum);
    if (has_max_scores && leader) {
      const auto largest = max_scores_rows(arguments);
      largest.store_bits(
          item.row_in(largest, r), 0,
          has_keys_ ? float_as_bits(is_nan(row_sum) ? row_sum : row_max * ln_2) : u32(minus_infinity_bits));
    }
    if constexpr (has_sink) {
      const float exponent = to_exponent(sink(arguments, sequence_, row_));
      const float joint = max(row_max, exponent);
      factor_ = rescale_factor(row_max, joint);
      row_sum = row_sum * factor_ + rescale_factor(exponent, joint);
      row_max = joint;
    }
    factor_ /= row_sum;
    if (has_lse && leader) {
      const auto lse = lse_rows(arguments);
      lse.store_bits(item.row_in(lse, r), 0,
                     item.is_active(r) && has_weight(row_sum) ? float_as_bits((row_max + precise::log2(row_sum)) * ln_2)
                                                              : u32(minus_infinity_bits));
    }
  }

  INLINE void store(int d, float weighted) const THREAD { out_rows(arguments_).store(target_, d, finish(d, weighted)); }

  template <class Format>
  INLINE u32 pack_pair(int d, float first, float second) const THREAD {
    return Format::pack(finish(d, first), finish(d + 1, second));
  }

  // `d` is even.
  template <class Format = OutFormat>
  INLINE void store_pair(int d, float first, float second) const THREAD {
    if constexpr (out_is_aligned && sizeof(typename Format::Stored) == 2) {
      *reinterpret_cast<GLOBAL u32*>(target_ + d) = pack_pair<Format>(d, first, second);
    } else if constexpr (out_is_aligned) {
      *reinterpret_cast<GLOBAL float2*>(target_ + d) = {finish(d, first), finish(d + 1, second)};
    } else {
      store(d, first);
      store(d + 1, second);
    }
  }

 private:
  INLINE float finish(int d, float weighted) const THREAD {
    return has_keys_ ? weighted * factor_ * out_scale(arguments_, sequence_, row_, d) : 0;
  }

  CONSTANT Arguments& arguments_;
  const THREAD Sequence& sequence_;
  Row row_;
  GLOBAL OutFormat::Stored* target_;
  bool has_keys_;
  float factor_ = 1;
};

// Takes the place of `RowOutput` under split-KV, and keeps the row's state for the combine step.
struct PartialOutput {
  INLINE void store(int d, float weighted) const THREAD { state[d] = weighted; }
  INLINE void store_pair(int d, float first, float second) const THREAD {
    if constexpr (value_dim % 2 == 0) {
      *reinterpret_cast<GLOBAL float2*>(state + d) = {first, second};
    } else {
      store(d, first);
      store(d + 1, second);
    }
  }

  GLOBAL float* state;
};

// Calls `write` with the output that suits the work item, if row `r` exists.
template <class Write>
INLINE void write_row(CONSTANT Arguments& arguments, const THREAD WorkItem& item, int r, float row_max, float row_sum,
                      bool leader, Write write) {
  if (!item.has_token(r)) return;
  if (item.splits > 1) {
    const PartialOutput output = {partial_state(arguments, item, item.split, r)};
    if (leader) output.store_pair(value_dim, row_max, row_sum);
    write(output);
  } else {
    write(RowOutput(arguments, item, r, row_max, row_sum, leader));
  }
}

// A row that the lanes of a warp share, element by element.
CONSTEXPR int lane_elements = ceil_div(value_dim, warp_size);

template <class Output>
INLINE void store_lanes(Output output, const THREAD float* weighted) {
#pragma unroll
  for (int i = 0; i < lane_elements; ++i) {
    if (warp_size * i + lane_index() < value_dim) output.store(warp_size * i + lane_index(), weighted[i]);
  }
}
