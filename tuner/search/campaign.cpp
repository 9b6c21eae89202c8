#include "tuner/search/campaign.h"

#include <algorithm>
#include <deque>
#include <future>
#include <map>
#include <mutex>

#include "runtime/database/database.h"
#include "runtime/device_state.h"
#include "support/errors.h"
#include "support/stopwatch.h"

namespace attnjit {
namespace {

/// The devices of one model, and the jobs that they have yet to start.
struct Team {
  Target target;
  std::vector<std::string> devices{};
  std::deque<Job> jobs{};
};

std::map<std::string, Team> form_teams(const Campaign& campaign) {
  std::map<std::string, Team> teams;
  for (const std::string& id : campaign.devices) {
    const Device device = Device::open(id, campaign.setup.options);
    require_tunable(device);
    const Target& target = device.state()->backend->target();
    const std::string model = fmt::format("{} x{}", target.name, target.workers);
    teams.try_emplace(model, Team{target}).first->second.devices.push_back(device.info().id);
  }
  return teams;
}

TuningKey key_of(const Job& job, const Target& target) { return TuningKey::of(job.request(target), job.sizes()); }

std::deque<Job> own_jobs(const Campaign& campaign, const Target& target) {
  std::deque<Job> jobs;
  std::vector<TuningKey> keys;
  for (Job& job : campaign.list_jobs(target)) {
    list_candidates(job.request(target), campaign.options.restriction);  // Only to throw if it cannot work.
    const TuningKey key = key_of(job, target);
    const auto is_same = [&](const TuningKey& other) {
      return other.meaning == key.meaning && other.dims == key.dims && other.phase == key.phase &&
             distance(other, key) == 0;
    };
    if (std::ranges::any_of(keys, is_same)) continue;
    if (campaign.rank.takes(keys.size())) jobs.push_back(std::move(job));
    keys.push_back(key);
  }
  return jobs;
}

/// So that a second run goes on where the budget of the first ended.
void put_untuned_first(Team& team, const Database& database) {
  std::ranges::stable_partition(team.jobs, [&](const Job& job) { return !database.winner(key_of(job, team.target)); });
}

class Schedule {
 public:
  explicit Schedule(const Campaign& campaign) : campaign_(&campaign), teams_(form_teams(campaign)) {
    for (auto& [model, team] : teams_) team.jobs = own_jobs(campaign, team.target);
    const Database database(database_path(campaign.setup.options), Database::Access::write);
    for (auto& [model, team] : teams_) put_untuned_first(team, database);
  }

  CampaignResult run() {
    std::vector<std::future<void>> running;
    for (auto& [model, team] : teams_) {
      for (const std::string& device : team.devices)
        running.push_back(std::async(std::launch::async, &Schedule::work, this, std::ref(team), device));
    }
    for (std::future<void>& each : running) each.get();
    for (const auto& [model, team] : teams_) result_.unreached += team.jobs.size();
    return std::move(result_);
  }

 private:
  /// The next job, with an even share of the time that is left.
  std::optional<std::pair<Job, double>> take(Team& team) {
    const std::scoped_lock lock(mutex_);
    const double left = campaign_->options.budget_seconds - watch_.seconds();
    const double least = std::min(campaign_->least_seconds, campaign_->options.budget_seconds);
    if (team.jobs.empty() || (least > 0 && left < least / 2)) return std::nullopt;
    const std::size_t turns = (team.jobs.size() + team.devices.size() - 1) / team.devices.size();
    std::pair next{std::move(team.jobs.front()), std::min(left, std::max(least, left / static_cast<double>(turns)))};
    team.jobs.pop_front();
    return next;
  }

  void work(Team& team, const std::string& device) {
    WorkerSetup setup = campaign_->setup;
    setup.device = device;
    while (const auto next = take(team)) {
      TuneOptions options = campaign_->options;
      options.budget_seconds = next->second;
      JobResult result{next->first.label(), device, next->first.problem().definition, next->first.params};
      try {
        result.outcome = tune(next->first, team.target, setup, options);
      } catch (const NoWinner& error) {
        result.failure = error.what();
        result.failed_trials = error.trials();
      } catch (const Error& error) {
        result.failure = error.what();
      }
      if (campaign_->on_result) campaign_->on_result(result);
      const std::scoped_lock lock(mutex_);
      result_.jobs.push_back(std::move(result));
    }
  }

  Stopwatch watch_;
  const Campaign* campaign_;
  std::map<std::string, Team> teams_;
  std::mutex mutex_;
  CampaignResult result_;
};

}  // namespace

CampaignResult run_campaign(const Campaign& campaign) { return Schedule(campaign).run(); }

}  // namespace attnjit
