#pragma once

#include "generator/cpu/scope.h"

namespace attnjit::cpu {

/// Sparsemax's thresholds, by row: a weight is what a score has above `peak - margin`. The two stay apart because a
/// large peak would swallow the margin.
struct Thresholds {
  Pointer peaks, margins;
};

/// Whether a sum of weights holds any. A NaN counts, and so reaches the output.
inline Value has_weight(const Value& sum) { return ~equal(sum, 0); }

/// The arithmetic of `normalize` on a stream of tiles. A row keeps its largest score so far, and the sum of its weights
/// and of its weighted values, both relative to that score. With `normalize = none`, scores are weights as they are.
/// Sparsemax knows its thresholds beforehand.
class Softmax {
 public:
  explicit Softmax(const Kernel& kernel, Thresholds thresholds = {});

  /// The maximum of a row that has seen nothing. It is finite, so that no difference of scores is NaN.
  static Value initial_maximum();
  /// The score that gives a key no weight.
  Value hidden() const;
  /// `score`, and then `mask` if `masked`. `pair` knows the row and `k_idx`.
  Value score(const Scope& pair, const Value& logit, bool masked) const;
  /// Of row `r`, and of those that follow it in the lanes of `maximum`.
  Value weight(const Value& score, const Value& maximum, const Value& r) const;
  /// The factor that carries sums over from one maximum to a greater one.
  Value correction(const Value& from, const Value& to) const;

 private:
  const Hooks* hooks_;
  Normalize normalize_;
  Thresholds thresholds_;
};

}  // namespace attnjit::cpu
