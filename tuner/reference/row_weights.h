#pragma once

#include "tuner/reference/dropout.h"
#include "tuner/reference/scorer.h"

namespace attnjit::reference {

/// One row's weights after `normalize`, and before dropout.
struct RowWeights {
  std::vector<Scorer::Key> keys;  ///< Those that count.
  Vector weights;
  double lse = 0;
  double largest_score = 0;
  /// The first key whose score is NaN, or under a normalisation +inf. All weights are then NaN.
  std::optional<Scorer::Key> nan_key{};
  bool is_ambiguous = false;  ///< A key whose score is very low may count as hidden or not.
};

/// What attention and `kind = weights` share.
class Weigher {
 public:
  explicit Weigher(const HostBinding& host);

  /// About how many keys a row visits.
  double keys_per_row() const;
  /// `outer` and `token` say where the query lies.
  RowWeights weigh(const Scorer::Query& query, std::int64_t outer, std::int64_t token);

  Scorer scorer;
  Dropout dropout;

 private:
  std::vector<std::int64_t> keys_to_visit(const Scorer::Query& query, std::int64_t outer, std::int64_t token) const;

  const HostBinding* host_;
  const Problem* problem_;
  std::optional<Evaluator> sink_;
};

}  // namespace attnjit::reference
