#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tuner/search/cluster.h"
#include "tuner/search/tune.h"

namespace attnjit {

struct JobResult {
  std::string label;
  std::string device;
  std::shared_ptr<const Definition> spec;
  Params params;
  std::optional<Outcome> outcome{};
  std::string failure{};               ///< If it has no outcome.
  std::vector<Trial> failed_trials{};  ///< If that is because no candidate was right.
};

/// Many jobs on many devices at once, within one budget.
struct Campaign {
  /// Devices of one model share its jobs, and each model does them all.
  std::vector<std::string> devices;
  /// Of jobs with one key, only the first is tuned.
  std::function<std::vector<Job>(const Target&)> list_jobs;
  WorkerSetup setup;    ///< Its device is replaced by each of `devices`.
  TuneOptions options;  ///< Its budget is for everything.
  Rank rank{};
  /// If positive, a job gets at least this much, and those that the budget does not reach wait for another run.
  double least_seconds = 0;
  /// Like `options.on_trial`, it is called from each device's thread.
  std::function<void(const JobResult&)> on_result{};
};

struct CampaignResult {
  std::vector<JobResult> jobs;
  std::size_t unreached = 0;
};

/// Throws, before any time is spent, for a job or database that cannot work. A later failure costs its job only.
CampaignResult run_campaign(const Campaign& campaign);

}  // namespace attnjit
