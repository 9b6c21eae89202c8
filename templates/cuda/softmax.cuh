// The online softmax, from the products of queries and keys to weights, in the register layout that mma.sync and wgmma
// share.
// Needs: after_dropout, folds_head_k_scale, folds_head_v_scale, from_lane, is_sparse, keys_stay_e4m3, load_mask_key,
// logit_core, logit_factor, logit_is_product, mask, MaskKey, rescale_threshold, Row, scales_each_output, Sequence,
// skips_zero_biases, unbiased_core, unbiased_factor, uses_softmax, values_stay_e4m3.

#pragma once

#include "cuda/dequantise.cuh"
#include "cuda/staged_terms.cuh"
#include "cuda/warp_matrix.cuh"
#include "gpu/attention/online_softmax.h"

// The final state of a thread's rows.
template <int rows>
struct FinalRows {
  // Calls `write(i, row_max, row_sum)` with each row `i` in turn as row 0 of the outputs. A scale for each element
  // makes an epilogue so long that unrolling it would take most of a compile.
  INLINE void for_each_row(auto& outputs, auto write) {
#pragma unroll(scales_each_output ? 1 : rows / 8)
    for (int row = 0; row < rows / 8; ++row) {
      write(row, row_max[0], row_sum[0]);
      for_each<rows / 8 - 1>([&](int i) {
        row_max[i] = row_max[i + 1];
        row_sum[i] = row_sum[i + 1];
      });
      outputs.each([&](int i, int j, float& value) { value = outputs(min(i + 1, rows / 8 - 1), j); });
    }
  }

  float row_max[rows / 8], row_sum[rows / 8];
};

// A scale of V that is the same for every key is applied once, to the outputs.
template <class Outputs>
INLINE void apply_head_v_scale(const Arguments& arguments, const WorkItem& item, Outputs& outputs) {
  if constexpr (!folds_head_v_scale) return;
  const float scale = ValueCache::scale(arguments, item, 0, 0);
  outputs.each([&](int, int, float& value) { value *= scale; });
}

// What brings a warp's earlier outputs to its new row maxima.
template <int rows>
struct Rescaling {
  template <int columns>
  INLINE void apply(WarpMatrix<rows, columns>& outputs) const {
    if constexpr (!uses_softmax) return;
    bool moved = false;
    for_each<rows / 8>([&](int i) { moved |= factors[i] != 1; });
    if (warp_any(moved)) outputs.each([&](int i, int, float& value) { value *= factors[i]; });
  }

  float factors[rows / 8];
};

// Which key each of a thread's columns stands for.
template <int keys>
class ColumnKeys {
 public:
  using Columns = WarpMatrix<16, keys>;
  static constexpr int words = ceil_div(keys, 32);

  INLINE ColumnKeys(const Arguments& arguments, const WorkItem& item, int first_position)
      : first_position_(first_position) {
    for_each<words>([&](int word) { own_[word] = key_at(arguments, item, first_position + 32 * word + lane_index()); });
    if constexpr (is_sparse) {
      for_each<keys / 4>([&](int j) { listed_[j] = shuffle(own_[j / 8], Columns::column_of(j) % 32); });
    }
  }

  INLINE int operator[](int j) const { return is_sparse ? listed_[j] : first_position_ + Columns::column_of(j); }
  // Lane `i` has the key of the tile's column `32 * word + i`.
  INLINE int of_lane(int word) const { return own_[word]; }

 private:
  int first_position_;
  int own_[words];
  int listed_[keys / 4];
};

// The running state of a warp's rows. A row max may lag the true one by up to `rescale_threshold` doublings,
// which makes rescaling rare.
template <int rows, int keys>
class WarpSoftmax {
 public:
  using Scores = WarpMatrix<rows, keys>;
  static constexpr int thread_rows = Scores::thread_rows;

  INLINE WarpSoftmax(const Arguments& arguments, const WorkItem& item, int first_row, u32 shared)
      : staged(arguments, item, first_row, shared), arguments_(arguments), item_(item), sequence_(item.tile.sequence) {
#pragma unroll
    for (int i = 0; i < thread_rows; ++i) {
      rows_[i] = item.row(arguments, first_row + Scores::row_of(i));
      row_max[i] = initial_row_max;
      query_scales[i] = folds_head_k_scale ? KeyCache::scale(arguments, item, 0, 0) : 1;
    }
  }

  // Turns products into weights. Every key of a `whole` tile exists; any other must be `masked`. Its terms must
  // have been staged.
  INLINE Rescaling<rows> weigh(Scores& scores, int first_position, bool masked, bool whole) {
    const ColumnKeys<keys> k_idx(arguments_, item_, first_position);
    const bool is_unbiased = skips_zero_biases && !masked;
    is_unbiased ? apply_unbiased_score(scores) : apply_score(scores, k_idx, first_position);
    factor_ = (is_unbiased ? unbiased_factor(arguments_) : logit_factor(arguments_)) * log2_e;
    if (masked) {
      apply_mask(scores, k_idx, first_position);
      if (!whole) hide_missing_keys(scores, k_idx);
    }
    const Rescaling<rows> rescaling = uses_softmax ? exponentiate(scores) : Rescaling<rows>{};
    scores.each(
        [&](int i, int j, float& value) { value = after_dropout(arguments_, sequence_, rows_[i], k_idx[j], value); });
    return rescaling;
  }

  INLINE FinalRows<rows> finish() const {
    FinalRows<rows> totals;
    for_each<thread_rows>([&](int i) {
      totals.row_max[i] = row_max[i];
      totals.row_sum[i] = warp_sum(row_sum[i], 4);
    });
    return totals;
  }

  float row_max[thread_rows];
  float row_sum[thread_rows] = {};  // This thread's share.
  float query_scales[thread_rows];  // What the products still lack. They are positive with `keys_stay_e4m3`.
  StagedTerms<rows, keys> staged;

 private:
  static constexpr bool defers_query_scales = keys_stay_e4m3 && uses_softmax && logit_is_product;
  static constexpr float large_score = 4096;
  // Weights of up to 2^8 use the whole range of e4m3.
  static constexpr int headroom = values_stay_e4m3 ? 8 : 0;

  INLINE float product(int i, float unscaled) const {
    return (keys_stay_e4m3 || folds_head_k_scale) && !defers_query_scales ? unscaled * query_scales[i] : unscaled;
  }

  INLINE void apply_unbiased_score(Scores& scores) const {
    scores.each(
        [&](int i, int, float& value) { value = unbiased_core(arguments_, sequence_, rows_[i], product(i, value)); });
  }

  INLINE void apply_score(Scores& scores, const ColumnKeys<keys>& k_idx, int first_position) const {
    for_each<keys / 16>([&](int block) {
      const auto terms = staged.of_score(first_position, block);
      for_each<4, thread_rows>([&](int column, int i) {
        const int j = 4 * block + column;
        scores(i, j) =
            logit_core(arguments_, sequence_, rows_[i], terms(i, column), k_idx[j], product(i, scores(i, j)));
      });
    });
  }

  INLINE void apply_mask(Scores& scores, const ColumnKeys<keys>& k_idx, int first_position) const {
    MaskKey own[ColumnKeys<keys>::words];
    for_each<ColumnKeys<keys>::words>(
        [&](int word) { own[word] = load_mask_key(arguments_, sequence_, k_idx.of_lane(word)); });
    for_each<keys / 16>([&](int block) {
      const auto terms = staged.of_mask(first_position, block);
      for_each<4>([&](int column) {
        const int j = 4 * block + column;
        const MaskKey key = from_lane(arguments_, own[j / 8], Scores::column_of(j) % 32);
        for_each<thread_rows>([&](int i) {
          if (!mask(arguments_, sequence_, rows_[i], key, terms(i, column), k_idx[j])) scores(i, j) = hidden_score();
        });
      });
    });
  }

  INLINE void hide_missing_keys(Scores& scores, const ColumnKeys<keys>& k_idx) const {
    u32 present[ColumnKeys<keys>::words];
    for_each<ColumnKeys<keys>::words>([&](int word) {
      const bool exists = key_exists(arguments_, sequence_, k_idx.of_lane(word));
      present[word] = ballot(exists) >> Scores::column_of(0);
    });
    scores.each([&](int, int j, float& value) {
      if ((present[j / 8] >> (j / 2 % 4 * 8 + j % 2) & 1) == 0) value = hidden_score();
    });
  }

  // What `apply_score` leaves out of scores in units of log2.
  INLINE float deferred_scale(int i) const { return factor_ * (defers_query_scales ? query_scales[i] : 1); }

  // A fused multiply-add subtracts the rounded row max from a product that is not rounded. Where the row max is
  // huge, that difference alone would overflow a weight, so large scores are scaled first, and rounded alike. Returns
  // whether they were.
  INLINE bool round_large_scores(Scores& scores) const {
    bool is_large = false;
    for (const float each : row_max) is_large |= fabsf(each) > large_score;
    if (!warp_any(is_large)) return false;
    scores.each([&](int i, int, float& value) { value = rounded_mul(value, deferred_scale(i)); });
    return true;
  }

  INLINE Rescaling<rows> exponentiate(Scores& scores) {
    float largest[thread_rows][2];  // Two chains for each row, to halve their latency.
    scores.each(
        [&](int i, int j, float value) { largest[i][j % 2] = j < 2 ? value : fmaxf(largest[i][j % 2], value); });
    Rescaling<rows> rescaling;
#pragma unroll
    for (int i = 0; i < thread_rows; ++i) {
      float maximum = rounded_mul(warp_max(fmaxf(largest[i][0], largest[i][1]), 4), deferred_scale(i));
      if (headroom > 0 && fabsf(maximum) < large_score) maximum -= headroom;
      const float raised = maximum - row_max[i] > rescale_threshold ? maximum : row_max[i];
      rescaling.factors[i] = rescale_factor(row_max[i], raised);
      row_max[i] = raised;
      row_sum[i] *= rescaling.factors[i];
    }
    const bool are_scaled = round_large_scores(scores);
    scores.each([&](int i, int, float& value) {
      value = fast::exp2(fmaf(value, are_scaled ? 1 : deferred_scale(i), -row_max[i]));
      row_sum[i] += value;
    });
    return rescaling;
  }

  const Arguments& arguments_;
  const WorkItem& item_;
  const Sequence& sequence_;
  Row rows_[thread_rows];
  float factor_;  // Of the current tile.
};
