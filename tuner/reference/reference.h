#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tuner/data/workload.h"

namespace attnjit {

/// A block of keys that an indexer could choose.
struct RankedBlock {
  std::int64_t index = -1;
  double total = 0;
  bool kept = false;
  double magnitude = 0;  ///< The size of the terms of `total`.
};

/// What a row of a cache was rounded from.
struct Unrounded {
  Format format;
  std::vector<double> values;
  /// The output and the position of a computed scale, by which `values` have yet to be divided.
  std::optional<std::pair<std::string, Dims>> scale{};
};

/// Values that an output should hold, along its last axis from `position`.
struct Expectation {
  std::string output;
  Dims position;  ///< Of the first value.
  std::vector<double> values;
  /// The size of the terms that made `values`, against which an error counts where they have cancelled.
  /// Infinite where the language leaves them open.
  double magnitude = 0;
  // Where the last bit of a sum can change a choice or a rounding, `values` are only one of the right answers.
  std::optional<std::vector<RankedBlock>> ranking{};  ///< Of `indices`: every visible block, best first.
  std::optional<Unrounded> unrounded{};

  /// Whether its errors count absolutely, as those of an exponent do.
  bool is_logit() const { return output == "lse" || output == "max_scores"; }
};

/// The language's meaning, stated directly in float64. It shares the expression evaluator with the generator, but no
/// layout arithmetic. Any row can be computed alone. Not thread-safe.
class Reference {
 public:
  using Parts = std::vector<std::unique_ptr<Reference>>;

  /// One for each grid of rows that the outputs have. `host` must outlive them.
  static Parts create(const HostBinding& host);
  virtual ~Reference() = default;

  /// The grid of rows: sequences (1 if ragged), tokens and heads.
  virtual Dims rows() const = 0;
  /// About how many pairs of vectors one row multiplies.
  virtual double products_per_row() const = 0;
  /// Whether one of its rows sums over whole sequences, and so may be too slow to check at all.
  virtual bool sums_many_rows() const { return false; }
  virtual std::vector<Expectation> compute(std::int64_t outer, std::int64_t token, std::int64_t head) = 0;
};

/// Fills those outputs that are given. They are row-major.
void run_reference(const HostBinding& host, const HostTensors& outputs);
/// Every output, rounded to its type.
HostTensors run_reference(const Workload& workload);

}  // namespace attnjit
