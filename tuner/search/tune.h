#pragma once

#include <cstddef>
#include <functional>
#include <utility>
#include <vector>

#include "attnjit/error.h"
#include "runtime/database/records.h"
#include "tuner/worker/worker.h"

namespace attnjit {

struct TuneOptions {
  double budget_seconds = 60;
  double timeout_seconds = 30;         ///< For one candidate, beyond what its launches should take.
  std::size_t most_trials = SIZE_MAX;  ///< New ones.
  Restriction restriction{};
  bool count_work = false;
  /// Called after each new trial, with how many candidates have been tried and how many there are.
  std::function<void(const Trial&, std::size_t tried, std::size_t total)> on_trial{};
};

struct Outcome {
  Winner winner;
  std::vector<Trial> trials;  ///< Those of earlier runs too.
  std::size_t new_trials = 0;
  std::size_t candidates = 0;
  Work work{};  ///< If it was asked for.
};

/// No candidate gave the right answer.
class NoWinner : public Error {
 public:
  explicit NoWinner(std::vector<Trial> trials)
      : Error(ErrorKind::failure,
              "no config gave the right answer; the default's failure: " + trials.at(0).result.detail),
        trials_(std::move(trials)) {}
  /// The default's comes first.
  const std::vector<Trial>& trials() const { return trials_; }

 private:
  std::vector<Trial> trials_;
};

/// Rejects a device whose timings mean nothing.
void require_tunable(const Device& device);

/// Searches until the budget is spent, then times the best again, interleaved with the default. Stores each trial as it
/// ends, and the winner, in the database of `setup`. `target` is its device's. May throw `NoWinner`.
Outcome tune(const Job& job, const Target& target, const WorkerSetup& setup, const TuneOptions& options);

}  // namespace attnjit
