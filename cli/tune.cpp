#include <algorithm>
#include <cstdio>

#include <unistd.h>

#include "cli/commands.h"
#include "cli/json.h"
#include "runtime/device_state.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/text.h"
#include "tuner/search/campaign.h"
#include "tuner/search/progress.h"
#include "tuner/search/report.h"
#include "tuner/suite.h"

namespace attnjit::cli {
namespace {

/// A suite has more jobs than a short budget can search, so each gets this long or waits for another run.
constexpr double least_seconds_in_suite = 5;

/// On a terminal, trials rewrite one line; in a pipe, each has its own. Failures always stay.
const char* erase_line() { return isatty(STDERR_FILENO) != 0 ? "\r\x1b[K" : ""; }

void show_trial(const Trial& trial, std::size_t tried, std::size_t total) {
  fmt::print(stderr, "{}{}{}", erase_line(), progress_line(trial, tried, total),
             trial.result.ok() && *erase_line() != '\0' ? "" : "\n");
}

void show_failure(const JobResult& result) {
  std::fputs(erase_line(), stderr);
  if (!result.outcome) fmt::print(stderr, "{}: {}\n", result.label, result.failure);
}

void show_result(const JobResult& result) {
  show_failure(result);
  if (!result.outcome) return;
  fmt::print("{}: {}\n", result.label, outcome_line(*result.outcome, result.device));
  std::fflush(stdout);
}

Json json_of(const JobResult& result) {
  Json job = {{"job", result.label}, {"device", result.device}, {"winner", nullptr}, {"failure", result.failure}};
  if (result.outcome) {
    const Winner& winner = result.outcome->winner;
    job["winner"] = {
        {"family", winner.family}, {"config", winner.config}, {"ms", winner.ms}, {"default_ms", winner.default_ms}};
  }
  job["trials"] = Json::array();
  for (const Trial& trial : result.outcome ? result.outcome->trials : result.failed_trials) {
    job["trials"].push_back({{"family", trial.family},
                             {"config", trial.config},
                             {"status", trial.result.status},
                             {"ms", trial.result.ok() ? Json(trial.result.ms) : Json()},
                             {"detail", trial.result.detail}});
  }
  return job;
}

Json json_of(const CampaignResult& result) {
  Json jobs = Json::array();
  for (const JobResult& job : result.jobs) jobs.push_back(json_of(job));
  return {{"jobs", jobs}, {"unreached", result.unreached}};
}

/// Every device of the best kind: the GPUs if there are any, whose timings a busy CPU would disturb.
std::vector<std::string> best_devices() {
  const auto kind = [](const std::string& id) { return id.substr(0, id.find(':')); };
  std::vector<std::string> ids;
  for (const DeviceInfo& device : Device::list()) {
    if (ids.empty() || kind(device.id) == kind(ids.front())) ids.push_back(device.id);
  }
  if (ids.empty()) fail("this build of attnjit has a back end for no device of this machine");
  return ids;
}

std::vector<std::string> chosen_devices(const Options& options, const Rank& rank) {
  if (options.device == "all") return best_devices();
  if (std::vector<std::string> named = split(options.device, ','); !named.empty()) return named;
  const std::vector<std::string> ids = best_devices();
  return {ids[rank.local_index % ids.size()]};
}

std::vector<Job> list_jobs(const Options& options, const Target& target) {
  const Params params = options.param_values();
  std::vector<Job> jobs;
  const auto add = [&](const std::vector<Job>& more) { jobs.insert(jobs.end(), more.begin(), more.end()); };
  if (!options.workload.empty()) {
    for (const PlanRecord& record : read_plan_log(options.workload, target.row_alignment))
      add(Job::of_record(record, params));
  } else if (!options.suite.empty()) {
    for (const std::string& spec : options.specs.empty() ? llm_suite_specs() : options.specs)
      add(llm_suite_jobs(spec, options.overrides(), params, target));
  } else {
    for (std::size_t index = 0; index < options.specs.size(); ++index) {
      const Spec spec = options.load_spec(index);
      for (std::size_t shape = 0; shape < std::max<std::size_t>(options.shapes.size(), 1); ++shape) {
        jobs.push_back(options.input.empty() ? Job::of_shape(spec, options.shape(shape), params, target.row_alignment)
                                             : Job::of_file(spec, options.input, params, target.row_alignment));
      }
    }
  }
  if (options.suite.empty()) return jobs;
  std::erase_if(jobs, [&](const Job& job) {
    if (find_candidate(job.request(target), options.family, options.config).family != nullptr) return false;
    warn(fmt::format("the suite leaves out {}, to which no kernel applies", job.label()));
    return true;
  });
  return jobs;
}

void check_report_path(const std::filesystem::path& path, const std::filesystem::path& database) {
  const std::filesystem::path folder = absolute(path).parent_path();
  if (!is_directory(folder)) reject("cannot write '{}': there is no folder '{}'", path.string(), folder.string());
  if (is_directory(path)) reject("cannot write '{}': it is a folder", path.string());
  if (weakly_canonical(absolute(path)) == weakly_canonical(absolute(database)))
    reject("cannot write '{}': it is the database", path.string());
}

std::string own_executable() {
  // This name outlasts a rebuild or an upgrade during a long run.
  return std::filesystem::exists("/proc/self/exe") ? "/proc/self/exe" : (module_folder() / "attnjit").string();
}

}  // namespace

void tune(const Options& options) {
  if (options.specs.empty() && options.suite.empty() && options.workload.empty())
    reject("give a spec to tune, or --suite or --workload");
  const Rank rank = Rank::current();
  DeviceOptions device_options = options.device_options();
  device_options.database = rank.own_file(database_path(device_options)).string();
  const bool reporting = !options.report.empty();
  if (reporting) check_report_path(rank.own_file(options.report), device_options.database);

  const CampaignResult result = run_campaign({
      .devices = chosen_devices(options, rank),
      .list_jobs = [&](const Target& target) { return list_jobs(options, target); },
      .setup = {{own_executable(), "worker"}, "", device_options},
      .options = {parse_duration(options.budget), parse_duration(options.timeout), options.trials,
                  options.restriction(), reporting, show_trial},
      .rank = rank,
      .least_seconds = options.suite.empty() ? 0 : least_seconds_in_suite,
      .on_result = options.json ? show_failure : show_result,
  });
  if (options.json) print_json(json_of(result));
  if (reporting)
    write_file(rank.own_file(options.report), {html_report(result.jobs, {options.peak_tflops, options.peak_gbps})});
  if (result.unreached > 0)
    fmt::print(stderr, "the budget did not reach {} jobs; run the same command again to go on\n", result.unreached);
  const auto failed = std::ranges::count_if(result.jobs, [](const JobResult& job) { return !job.outcome; });
  if (failed > 0) fail("{} of {} jobs failed", failed, result.jobs.size());
}

void serve_as_worker(const Options& options) { serve_tuner(options.opener); }

}  // namespace attnjit::cli
