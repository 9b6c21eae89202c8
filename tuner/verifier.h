#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "tuner/reference/reference.h"

namespace attnjit {

struct Verdict {
  double error = 0;     ///< The largest relative Euclidean error of a row of `out`, or its like for other outputs.
  std::string failure;  ///< The first thing that is wrong, or empty.
};

/// Compares outputs with the reference, which it computes once.
class Verifier {
 public:
  static constexpr double default_effort = 2e8;

  /// Takes every row if that needs at most `effort` multiplications. Otherwise it takes a seeded sample that holds the
  /// first and last tokens and both sides of an edge of each usual tile size.
  explicit Verifier(const HostBinding& host, double effort = default_effort);

  /// `outputs` were poisoned before the launch: beyond the sample, they are searched for elements left unwritten.
  /// Optional ones may be absent.
  Verdict check(const HostTensors& outputs) const;

  std::int64_t checked_rows() const { return checked_rows_; }
  std::int64_t total_rows() const { return total_rows_; }
  /// False if the gradients of the spec's own tensors, which sum over every pair, would take 16 times the effort.
  bool covers_every_output() const { return covers_every_output_; }
  /// 1e-4 for f32, 2.5e-3 for f16 and 2e-2 for bf16, by the coarsest type involved. `append` and `compute = e4m3`
  /// have their own.
  double tolerance() const { return tolerance_; }

 private:
  double tolerance_;
  bool updates_in_place_;
  bool covers_every_output_ = true;
  std::set<std::string> optional_outputs_;
  std::map<std::string, double> gradient_tolerances_;  ///< A tensor's type may be coarser than the attention's.
  std::int64_t total_rows_ = 0;
  std::int64_t checked_rows_ = 0;
  std::vector<Expectation> expected_;
};

}  // namespace attnjit
