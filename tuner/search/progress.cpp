#include "tuner/search/progress.h"

#include <fmt/format.h>

namespace attnjit {

std::string progress_line(const Trial& trial, std::size_t tried, std::size_t total) {
  const Measurement& result = trial.result;
  return fmt::format(
      "[{}/{}] {} {}: {}", tried, total, trial.family, trial.config,
      result.ok() ? fmt::format("{:.4g} ms", result.ms) : fmt::format("{}: {}", result.status, result.detail));
}

std::string outcome_line(const Outcome& outcome, std::string_view device) {
  const Winner& winner = outcome.winner;
  return fmt::format("{} {}, {:.4g} ms ({:.2f}x the default) on {}; {} of {} tried, {} new", winner.family,
                     winner.config, winner.ms, winner.default_ms / winner.ms, device, outcome.trials.size(),
                     outcome.candidates, outcome.new_trials);
}

}  // namespace attnjit
