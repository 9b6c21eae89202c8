#include "tuner/tune.h"

#include <algorithm>
#include <ctime>

#include "runtime/device_state.h"
#include "support/errors.h"
#include "support/stopwatch.h"
#include "tuner/runner.h"
#include "tuner/verifier.h"

namespace attnjit {
namespace {

constexpr std::size_t most_finalists = 4;
constexpr double search_share = 0.7;  ///< Of the budget; the final takes the rest.
constexpr double least_gain = 1.02;   ///< Below this, a lead over the default is noise.

Plan plan_for(const Runner& runner, const Candidate& candidate) {
  return runner.plan({.family = std::string(candidate.family->name()), .config = candidate.config.text()});
}

Trial run_trial(Runner& runner, const Verifier& verifier, const Candidate& candidate) {
  try {
    const Plan plan = plan_for(runner, candidate);
    if (Verdict verdict = verifier.check(runner.run(plan)); !verdict.failure.empty())
      return {candidate, 0, std::move(verdict.failure)};
    constexpr double slow_ms = 20;  // One sample of this length is already steady.
    const double first = runner.time(plan);
    return {candidate, first > slow_ms ? first : median_time(runner, plan, slow_ms / 1e3)};
  } catch (const Error& error) {
    return {candidate, 0, error.what()};
  }
}

/// Times the finalists in turns, so that a drifting machine treats all alike.
void run_final(Runner& runner, std::vector<Trial>& finalists, double seconds) {
  constexpr int least_rounds = 3;
  constexpr int most_rounds = 25;
  constexpr double sample_ms = 5;
  std::vector<Plan> plans;
  for (const Trial& trial : finalists) plans.push_back(plan_for(runner, trial.candidate));
  std::vector<std::vector<double>> samples(finalists.size());
  const Stopwatch watch;
  for (int round = 0; round < least_rounds || (round < most_rounds && watch.seconds() < seconds); ++round) {
    for (std::size_t i = 0; i < finalists.size(); ++i)
      samples[i].push_back(runner.time(plans[i], 1 + static_cast<int>(sample_ms / finalists[i].ms)));
  }
  for (std::size_t i = 0; i < finalists.size(); ++i) finalists[i].ms = median(samples[i]);
}

}  // namespace

Winner tune(const Device& device, const Workload& workload, const TuneOptions& options) {
  const Stopwatch watch;
  const Backend& backend = *device.state()->backend;
  if (backend.is_emulated()) reject("an emulator's timings mean nothing, so it cannot be tuned");
  Runner runner(device, workload);
  const HostBinding host(workload);
  const Problem problem(workload.spec.definition(), runner.tensors(), backend.target().row_alignment);
  const Sizes sizes = host.binding().sizes();
  const Request request{problem, backend.target(), phase_of(problem, sizes)};

  // The default goes first, whatever the restriction: nothing slower than it may be stored.
  std::vector<Candidate> candidates = list_candidates(request, options.restriction);
  const Candidate fallback = list_candidates(request).front();
  std::erase(candidates, fallback);
  candidates.insert(candidates.begin(), fallback);
  const Database database(device.state()->database, Database::Access::write);
  const Verifier verifier(host, Verifier::default_effort / 4);

  std::vector<Trial> passed;
  std::string first_failure;
  for (std::size_t i = 0;
       i < candidates.size() && (passed.empty() || watch.seconds() < search_share * options.budget_seconds); ++i) {
    const Trial trial = run_trial(runner, verifier, candidates[i]);
    if (options.on_trial) options.on_trial(trial, i + 1, candidates.size());
    if (trial.failure.empty()) passed.push_back(trial);
    if (first_failure.empty()) first_failure = trial.failure;
  }
  if (passed.empty()) fail("no config gave the right answer; the first failure: {}", first_failure);

  std::ranges::stable_sort(passed.begin() + 1, passed.end(), {}, &Trial::ms);
  passed.resize(std::min(passed.size(), most_finalists));
  run_final(runner, passed, options.budget_seconds - watch.seconds());
  const Trial& fastest = *std::ranges::min_element(passed, {}, &Trial::ms);
  const Trial& best = passed.front().ms > least_gain * fastest.ms ? fastest : passed.front();
  const Winner winner{TuningKey::of(request, sizes),
                      std::string(best.candidate.family->name()),
                      best.candidate.config.text(),
                      best.ms,
                      passed.front().ms,
                      workload.spec.name(),
                      std::time(nullptr)};
  database.store(winner);
  return winner;
}

}  // namespace attnjit
