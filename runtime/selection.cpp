#include "runtime/selection.h"

#include "runtime/database/search_path.h"

namespace attnjit {

Selection select_kernel(const Request& request, const Sizes& sizes, const Restriction& restriction,
                        const std::filesystem::path& database) {
  if (!restriction.empty()) return {list_candidates(request, restriction).front(), "given"};
  if (!request.batch_invariant) {
    const TuningKey key = TuningKey::of(request, sizes);
    for (const Winner& winner : nearest_winners(database, key)) {
      const Candidate candidate = find_candidate(request, winner.family, winner.config);
      if (candidate.family != nullptr) return {candidate, distance(winner.key, key) == 0 ? "tuned" : "nearest"};
    }
  }
  return {list_candidates(request).front(), "heuristic"};
}

}  // namespace attnjit
