// The online softmax of 16 query rows, from Sᵀ to Pᵀ. A lane has one row, and eight consecutive keys of each span.
// Needs: after_dropout, flushes_weights, has_max_scores, is_sparse, logit_core, logit_factor, mask, Row, Sequence,
// skips_zero_biases, unbiased_core, unbiased_factor, uses_softmax.

#pragma once

#include "gpu/attention/online_softmax.h"
#include "gpu/work.h"
#include "hip/matrix_unit.h"

// A row max may lag the true one by so many doublings, so that most tiles need no exchange between lanes.
constexpr int rescale_threshold = has_max_scores ? 0 : 8;
// Where the matrix unit flushes subnormal operands, the weights use the rest of f16's range.
constexpr float weight_scale = flushes_weights ? 128 : 1;

// Some of a tile's keys, as a lane sees them.
struct LaneKeys {
  static INLINE int offset_of(int j) { return j / 8 * span + 8 * lane_group() + j % 8; }
  INLINE int operator[](int j) const { return is_sparse ? listed[offset_of(j)] : first + offset_of(j); }
  INLINE bool exists(int j) const { return listed[offset_of(j)] >= 0; }

  int first;
  const int* listed;
  bool is_masked;  // Otherwise all exist and are visible.
};

template <int spans>
class LaneSoftmax {
 public:
  static constexpr int keys = 8 * spans;

  INLINE void start(CONSTANT Arguments& arguments, const WorkItem& item, int r) { row_ = item.row(arguments, r); }

  // Turns the products into weights, and calls `rescale(factor)` if the outputs so far need one.
  template <class Rescale>
  INLINE void weigh(CONSTANT Arguments& arguments, const Sequence& sequence, LaneKeys k_idx, const Sums* products,
                    Fragment* weights, Rescale rescale) {
    float scores[keys];
    for_each<keys>([&](int j) { scores[j] = products[j / lane_sums][j % lane_sums]; });
    apply_score_and_mask(arguments, sequence, k_idx, scores);
    if constexpr (uses_softmax) {
      float largest = scores[0];
      for_each<keys>([&](int j) { largest = max(largest, scores[j]); });
      if (warp_any(largest - state.row_max > rescale_threshold)) rescale(state.raise(warp_max<16>(largest)));
    }
    for_each<keys>([&](int j) {
      scores[j] = after_dropout(arguments, sequence, row_, k_idx[j], state.weigh(scores[j])) * weight_scale;
    });
    for_each<spans>([&](int along) {
      // A row sum keeps any NaN that the quick form loses.
      weights[along] = Fragment::share(pack_chunk<uses_softmax>([&](int i) { return scores[8 * along + i]; }));
    });
  }

  OnlineSoftmax<rescale_threshold> state;

 private:
  INLINE void apply_score_and_mask(CONSTANT Arguments& arguments, const Sequence& sequence, LaneKeys k_idx,
                                   float* scores) const {
    constexpr float unit = uses_softmax ? log2_e : 1;
    if (skips_zero_biases && !k_idx.is_masked) {
      const float factor = unbiased_factor(arguments) * unit;
      for_each<keys>([&](int j) { scores[j] = unbiased_core(arguments, sequence, row_, scores[j]) * factor; });
      return;
    }
    const float factor = logit_factor(arguments) * unit;
    for_each<keys>([&](int j) { scores[j] = logit_core(arguments, sequence, row_, k_idx[j], scores[j]) * factor; });
    if (!k_idx.is_masked) return;
    for_each<keys>([&](int j) {
      if (!(k_idx.exists(j) & mask(arguments, sequence, row_, k_idx[j]))) scores[j] = hidden_score();
    });
  }

  Row row_;
};
