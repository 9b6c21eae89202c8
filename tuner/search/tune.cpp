#include "tuner/search/tune.h"

#include <algorithm>
#include <cmath>
#include <ctime>
#include <map>
#include <set>

#include "runtime/database/search_path.h"
#include "runtime/device_state.h"
#include "support/arithmetic.h"
#include "support/cores.h"
#include "support/errors.h"
#include "support/stopwatch.h"
#include "support/text.h"
#include "tuner/search/search.h"
#include "tuner/search/significance.h"

namespace attnjit {
namespace {

constexpr int samples_in_trial = 5;
constexpr double clear_loser = 1.25;  ///< A multiple of the best time.
constexpr std::size_t most_seeds = 3;
constexpr std::size_t most_finalists = 4;
constexpr std::size_t most_rounds = 41;
constexpr double final_share = 0.25;  ///< Of the budget.

CandidateName name_of(const Candidate& candidate) {
  return {std::string(candidate.family->name()), candidate.config.text()};
}

std::size_t compile_batch() { return static_cast<std::size_t>(std::clamp(default_threads(), 2, 8)); }

/// The tuning of one job. Candidates go by their index, and the default is the first.
class Tuning {
 public:
  Tuning(const Job& job, const Target& target, const WorkerSetup& setup, const TuneOptions& options)
      : job_(&job),
        options_(&options),
        request_(job.request(target)),
        key_(TuningKey::of(request_, job.sizes())),
        database_(database_path(setup.options), Database::Access::write),
        worker_(setup, job) {
    // The default and what plans take today run whatever the restriction: nothing slower may replace them.
    seeds_.push_back(enter(list_candidates(request_).front()));
    for (const Candidate& candidate : list_candidates(request_, options.restriction)) enter(candidate);
    add_seeds(nearest_winners(database_path(setup.options), key_), options.restriction.empty() ? most_seeds : 1);
  }

  Outcome run() {
    Search search = resume();
    explore(search);
    Outcome outcome{decide(), all_trials(), new_trials_, candidates_.size()};
    database_.store_plan(job_->plan.text());
    if (options_->count_work) outcome.work = worker_.work();
    return outcome;
  }

 private:
  using Indices = std::vector<std::size_t>;
  using Samples = std::vector<std::vector<double>>;

  std::vector<Trial> all_trials() const {
    std::vector<Trial> all;
    for (const auto& [index, trial] : trials_) all.push_back(trial);
    return all;
  }

  std::size_t enter(const Candidate& candidate) {
    const auto [entry, added] = index_of_.try_emplace(name_of(candidate), candidates_.size());
    if (added) candidates_.push_back(candidate);
    return entry->second;
  }

  void add_seeds(const std::vector<Winner>& nearest, std::size_t count) {
    std::set<std::size_t> added;
    for (std::size_t i = 0; i < nearest.size() && added.size() < count; ++i) {
      const Candidate candidate = find_candidate(request_, nearest[i].family, nearest[i].config);
      if (candidate.family == nullptr) continue;
      const std::size_t index = enter(candidate);
      if (!incumbent_) incumbent_ = index;
      if (added.insert(index).second && index != 0) seeds_.push_back(index);
    }
  }

  double cost_of(std::size_t index) const {
    return candidates_[index].family->cost(request_, candidates_[index].config);
  }

  /// Empty if the candidate cannot be generated, which its trial will report.
  const std::string& program_of(std::size_t index) {
    const auto [entry, added] = programs_.try_emplace(index);
    if (!added) return entry->second;
    try {
      const Program program = candidates_[index].family->build(request_, candidates_[index].config);
      std::string text = describe(program, request_.problem);
      for (const Step& step : program.steps) text += step.source;
      return entry->second = digest(text);
    } catch (const Error&) {
      return entry->second;
    }
  }

  static std::optional<double> time_of(const Trial& trial) {
    return trial.result.ok() ? std::optional(trial.result.ms) : std::nullopt;
  }

  /// A search that knows the trials of the nearest other shape, and this job's own from earlier runs.
  Search resume() {
    std::vector<Search::Point> points;
    for (std::size_t i = 0; i < candidates_.size(); ++i)
      points.push_back({name_of(candidates_[i]).first, candidates_[i].config, cost_of(i)});
    Search search(points);

    const std::string inputs = job_->inputs();
    std::vector<Trial> others;
    for (Trial& trial : database_.related_trials(key_)) {
      const auto found = index_of_.find({trial.family, trial.config});
      if (found == index_of_.end()) continue;
      if (distance(trial.key, key_) > 0 || trial.inputs != inputs) {
        others.push_back(std::move(trial));
      } else if (trial.program == program_of(found->second)) {
        trials_.emplace(found->second, std::move(trial));
      }
    }
    const auto nearest = std::ranges::min_element(others, {}, [&](const Trial& t) { return distance(t.key, key_); });
    for (const Trial& trial : others) {
      if (distance(trial.key, nearest->key) == 0 && trial.inputs == nearest->inputs)
        search.record(index_of_.at({trial.family, trial.config}), time_of(trial));
    }
    search.carry_over();
    for (const auto& [index, trial] : trials_) search.record(index, time_of(trial));
    return search;
  }

  /// The candidates that were right, fastest first.
  Indices ranking() const {
    Indices passed;
    for (const auto& [index, trial] : trials_) {
      if (trial.result.ok()) passed.push_back(index);
    }
    std::ranges::stable_sort(passed, {}, [&](std::size_t index) { return trials_.at(index).result.ms; });
    return passed;
  }

  double best_ms() const {
    const Indices passed = ranking();
    return passed.empty() ? infinity : trials_.at(passed.front()).result.ms;
  }

  double time_limit() const {
    constexpr double launches_allowed = 30;
    constexpr double unknown_launch = 10;  // Times the timeout.
    return std::isinf(best_ms()) ? options_->timeout_seconds * unknown_launch
                                 : options_->timeout_seconds + launches_allowed * best_ms() / 1e3;
  }

  bool may_go_on() const {
    if (new_trials_ >= options_->most_trials) return false;
    if (std::isinf(best_ms())) return trials_.size() < compile_batch() || watch_.seconds() < options_->budget_seconds;
    const double shortest_final = (least_rounds + 1) * most_finalists * best_ms() / 1e3;
    return watch_.seconds() + std::max(final_share * options_->budget_seconds, shortest_final) <
           options_->budget_seconds;
  }

  void prepare(const Indices& indices) {
    std::vector<CandidateName> names;
    for (const std::size_t index : indices) names.push_back(name_of(candidates_[index]));
    if (!names.empty()) worker_.prepare(names, time_limit());
  }

  void store(std::size_t index, const Measurement& result) {
    const auto [family, config] = name_of(candidates_[index]);
    const Trial& trial = trials_[index] = {key_,   job_->inputs(),    family, config, program_of(index), cost_of(index),
                                           result, std::time(nullptr)};
    database_.store(trial);
    if (options_->on_trial) options_->on_trial(trial, trials_.size(), candidates_.size());
  }

  /// Configs that differ only in a knob with no effect on this problem make the same program.
  const Trial* twin_of(std::size_t index) {
    const std::string& program = program_of(index);
    const auto found =
        std::ranges::find_if(trials_, [&](const auto& entry) { return entry.second.program == program; });
    return found == trials_.end() || program.empty() ? nullptr : &found->second;
  }

  void run_trial(std::size_t index, Search& search) {
    const Trial* twin = twin_of(index);
    store(index, twin != nullptr ? twin->result
                                 : worker_.measure(name_of(candidates_[index]), samples_in_trial,
                                                   clear_loser * best_ms(), time_limit()));
    search.record(index, time_of(trials_.at(index)));
    ++new_trials_;
  }

  void explore(Search& search) {
    // However small the budget, a winner must be compared with the default and the one that it replaces.
    const auto is_needed = [&](std::size_t index) { return index == 0 || index == incumbent_; };
    Indices batch = seeds_;
    do {
      std::erase_if(batch, [&](std::size_t index) { return trials_.contains(index); });
      prepare(batch);
      for (const std::size_t index : batch) {
        if (!trials_.contains(index) && (is_needed(index) || may_go_on())) run_trial(index, search);
      }
      batch = may_go_on() ? search.propose(compile_batch()) : Indices();
    } while (!batch.empty());
  }

  /// The baseline comes first: the default or, if that failed, the cost model's next choice.
  Indices pick_finalists() const {
    const Indices passed = ranking();
    if (passed.empty()) throw NoWinner(all_trials());
    Indices finalists = {std::ranges::min(passed, {}, [&](std::size_t i) { return std::pair(cost_of(i), i); })};
    std::set<std::string> programs = {trials_.at(finalists.front()).program};
    const auto admit = [&](std::size_t index) {
      if (programs.insert(trials_.at(index).program).second) finalists.push_back(index);
    };
    if (incumbent_ && trials_.at(*incumbent_).result.ok()) admit(*incumbent_);
    for (const std::size_t index : passed) {
      if (finalists.size() < most_finalists && trials_.at(index).result.ms < clear_loser * best_ms()) admit(index);
    }
    return finalists;
  }

  /// Interleaves the finalists' timings, so that drift affects all alike. Nothing if one of them failed.
  std::optional<Samples> run_final(const Indices& finalists) {
    if (finalists.size() == 1) return Samples{{trials_.at(finalists.front()).result.ms}};
    prepare(finalists);
    Samples samples(finalists.size());
    const Stopwatch watch;
    const auto has_time_for_more_than = [&](std::size_t rounds) {
      return watch_.seconds() + watch.seconds() / static_cast<double>(rounds) < options_->budget_seconds;
    };
    for (std::size_t round = 0; round < least_rounds || (round < most_rounds && has_time_for_more_than(round));
         ++round) {
      for (std::size_t turn = 0; turn < finalists.size(); ++turn) {
        const std::size_t place = (round + turn) % finalists.size();
        const Measurement result = worker_.measure(name_of(candidates_[finalists[place]]), 1, infinity, time_limit());
        if (!result.ok()) {
          store(finalists[place], result);
          return std::nullopt;
        }
        samples[place].push_back(result.ms);
      }
    }
    return samples;
  }

  /// The stored winner, if it was chosen after every trial that there is.
  std::optional<Winner> settled_winner() const {
    if (new_trials_ > 0 || !incumbent_ || !trials_.at(*incumbent_).result.ok()) return std::nullopt;
    std::optional<Winner> stored = database_.winner(key_);
    const auto is_later = [&](const auto& entry) { return entry.second.tuned_at > stored->tuned_at; };
    const bool legal = stored && find_candidate(request_, stored->family, stored->config).family != nullptr;
    return legal && std::ranges::none_of(trials_, is_later) ? stored : std::nullopt;
  }

  Winner decide() {
    if (const auto settled = settled_winner()) return *settled;
    Indices finalists;
    std::optional<Samples> samples;
    while (!samples) {
      if (incumbent_ && !trials_.at(*incumbent_).result.ok()) database_.remove_winner(key_);
      finalists = pick_finalists();
      samples = run_final(finalists);
    }
    const std::vector<double>& baseline = samples->front();
    std::size_t best = 0;
    double gain = 1;
    for (std::size_t place = 1; place < finalists.size(); ++place) {
      const std::vector<double>& challenger = (*samples)[place];
      if (!beats(challenger, baseline) || speed_up(challenger, baseline) <= gain) continue;
      best = place;
      gain = speed_up(challenger, baseline);
    }
    const auto [family, config] = name_of(candidates_[finalists[best]]);
    const double default_ms = median(baseline);
    const Winner winner{
        key_, family, config, default_ms / gain, default_ms, job_->problem().definition->name(), std::time(nullptr)};
    database_.store(winner);
    return winner;
  }

  Stopwatch watch_;
  const Job* job_;
  const TuneOptions* options_;
  Request request_;
  TuningKey key_;
  Database database_;
  Worker worker_;
  std::vector<Candidate> candidates_;
  std::map<CandidateName, std::size_t> index_of_;
  std::map<std::size_t, std::string> programs_;
  std::map<std::size_t, Trial> trials_;
  Indices seeds_;                         ///< What is tried before the search is asked.
  std::optional<std::size_t> incumbent_;  ///< What a look-up gives today.
  std::size_t new_trials_ = 0;
};

}  // namespace

void require_tunable(const Device& device) {
  if (device.state()->backend->is_emulated()) reject("an emulator's timings mean nothing, so it cannot be tuned");
}

Outcome tune(const Job& job, const Target& target, const WorkerSetup& setup, const TuneOptions& options) {
  return Tuning(job, target, setup, options).run();
}

}  // namespace attnjit
