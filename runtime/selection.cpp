#include "runtime/selection.h"

#include <algorithm>
#include <cmath>

#include "runtime/database/database.h"
#include "support/errors.h"

namespace attnjit {
namespace {

/// In doublings. Zero only for the same key.
double distance(const TuningKey& a, const TuningKey& b) {
  constexpr double other_device = 4;
  const auto doublings = [](std::int64_t x, std::int64_t y) {
    return std::abs(std::log2(static_cast<double>(std::max<std::int64_t>(x, 1)) /
                              static_cast<double>(std::max<std::int64_t>(y, 1))));
  };
  return (a.device == b.device ? 0 : other_device) + doublings(a.workers, b.workers) +
         doublings(a.bucket.batch, b.bucket.batch) + doublings(a.bucket.query_tokens, b.bucket.query_tokens) +
         doublings(a.bucket.kv_len, b.bucket.kv_len);
}

std::vector<Winner> related_winners(const std::filesystem::path& database, const TuningKey& key) {
  try {
    return Database(database, Database::Access::read).related(key);
  } catch (const Error& error) {
    warn(fmt::format("{}; going on untuned", error.what()));
    return {};
  }
}

}  // namespace

Selection select_kernel(const Request& request, const Sizes& sizes, const Restriction& restriction,
                        const std::filesystem::path& database) {
  if (!restriction.empty()) return {list_candidates(request, restriction).front(), "given"};
  if (std::error_code ignored; exists(database, ignored)) {
    const TuningKey key = TuningKey::of(request, sizes);
    std::vector<Winner> winners = related_winners(database, key);
    std::ranges::stable_sort(winners, {}, [&](const Winner& winner) { return distance(winner.key, key); });
    for (const Winner& winner : winners) {
      const Candidate candidate = find_candidate(request, winner.family, winner.config);
      if (candidate.family != nullptr) return {candidate, distance(winner.key, key) == 0 ? "tuned" : "nearest"};
    }
  }
  return {list_candidates(request).front(), "heuristic"};
}

}  // namespace attnjit
