#pragma once

#include <map>
#include <optional>
#include <vector>

#include "runtime/database/records.h"
#include "tuner/job.h"
#include "tuner/runner.h"
#include "tuner/verifier.h"
#include "tuner/work.h"

namespace attnjit {

/// A candidate by name: its family and its config.
using CandidateName = std::pair<std::string, std::string>;

/// Verifies and times one job's candidates in this process, on buffers of its own.
class Testbed {
 public:
  Testbed(const Device& device, const Job& job);

  /// Compiles in parallel, and lets go of all other candidates. An error waits until its candidate is measured.
  void prepare(const std::vector<CandidateName>& candidates);
  /// The median of up to `samples` times on cold caches; fewer if they are slow, or clearly above `cutoff_ms`.
  /// Before its first sample, a candidate is verified and warmed up.
  Measurement measure(const CandidateName& candidate, int samples, double cutoff_ms);
  Work work() const { return count_work(full_.host); }

 private:
  struct Case {
    Case(const Device& device, const Workload& workload);

    HostBinding host;
    Runner runner;
    Verifier verifier;
  };
  struct Entrant {
    Plan plan;
    Plan ragged_plan;
    int launches = 0;  ///< In one sample. Zero until it is verified.
  };

  Entrant compile(const CandidateName& candidate) const;
  std::string verify(const Entrant& entrant);
  int warm_up(const Plan& plan, double first_ms);

  Sizes typical_;
  Case full_;
  Case ragged_;
  std::map<CandidateName, Entrant> entrants_;
  bool device_is_warm_ = false;
};

}  // namespace attnjit
