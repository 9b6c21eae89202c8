#pragma once

#include <functional>
#include <string>

#include "attnjit/device.h"
#include "generator/candidates.h"
#include "runtime/database/database.h"
#include "tuner/data/workload.h"

namespace attnjit {

struct Trial {
  Candidate candidate;
  double ms = 0;
  std::string failure{};  ///< Empty if it ran and was right.
};

struct TuneOptions {
  double budget_seconds = 60;
  Restriction restriction{};
  /// Called after each trial, with how many have run and how many candidates there are.
  std::function<void(const Trial&, std::size_t done, std::size_t total)> on_trial{};
};

/// Tries the legal configs, cheapest first by the cost model, until the budget is spent. Each is verified before it is
/// timed. The best are timed again in turns with the default, and the winner is stored in the device's database.
Winner tune(const Device& device, const Workload& workload, const TuneOptions& options);

}  // namespace attnjit
