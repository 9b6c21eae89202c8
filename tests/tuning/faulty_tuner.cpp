// The tuner on a CPU back end that spoils the kernels of chosen configs, for test_tuning.py.
// usage: faulty_tuner TIMEOUT FAULT...
// The first fault goes to the first candidate after the default, and so on. "none" leaves a candidate sound.

#include <cstdio>
#include <map>
#include <utility>

#include "runtime/cpu/backend.h"
#include "runtime/device_state.h"
#include "support/errors.h"
#include "tests/tuning/faulty_backend.h"
#include "tuner/search/tune.h"

namespace attnjit::test {
namespace {

using Faults = std::map<std::string, std::string>;  ///< By a kernel's source.

const Restriction& few_candidates() {
  static const Restriction restriction{"blocked", Config::parse("tile_q=48,panel=2")};
  return restriction;
}

Job the_job() {
  return Job::of_shape(Spec::load("causal", {{"dtype", "f32"}}), Shape::parse("q_len=128,heads=2,head_dim=32"), {}, 1);
}

std::shared_ptr<const Backend> open_faulty(const DeviceOptions& options, const std::vector<std::string>& in_order) {
  const std::shared_ptr<const Backend> sound = cpu::open_backend(options);
  const Job job = the_job();
  const Request request = job.request(sound->target());
  std::vector<Candidate> candidates = list_candidates(request, few_candidates());
  std::erase(candidates, list_candidates(request).front());
  Faults faults;
  for (std::size_t i = 0; i < in_order.size(); ++i) {
    const Candidate& candidate = candidates.at(i);
    faults[candidate.family->build(request, candidate.config).steps.front().source] = in_order[i];
  }
  return std::make_shared<FaultyBackend>(
      sound, [faults](const Step& step) { return faults.contains(step.source) ? faults.at(step.source) : "none"; });
}

void run(std::vector<std::string> arguments) {
  const std::vector<std::string> faults(arguments.begin() + 2, arguments.end());
  if (arguments[1] == "worker") {
    serve_tuner([&](const std::string& id, const DeviceOptions& options) {
      return Device(std::make_shared<Device::State>(id, open_faulty(options, faults), options));
    });
    return;
  }
  const double timeout = std::stod(std::exchange(arguments[1], "worker"));
  const DeviceOptions options{.threads = 1};
  tune(the_job(), cpu::open_backend(options)->target(), {arguments, "cpu", options},
       {.budget_seconds = 600, .timeout_seconds = timeout, .restriction = few_candidates()});
}

}  // namespace
}  // namespace attnjit::test

int main(int argc, char** argv) {
  try {
    if (argc < 2) attnjit::reject("usage: faulty_tuner TIMEOUT FAULT...");
    attnjit::test::run({argv, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
