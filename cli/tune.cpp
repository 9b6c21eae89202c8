#include "tuner/tune.h"

#include <cstdio>

#include <unistd.h>

#include "cli/commands.h"
#include "support/errors.h"

namespace attnjit::cli {
namespace {

/// On a terminal, one line that is rewritten; in a pipe, a line for each trial. Failures always stay.
class Progress {
 public:
  Progress() = default;
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { std::fputs(erase(), stderr); }

  void show(const Trial& trial, std::size_t done, std::size_t total) const {
    const bool failed = !trial.failure.empty();
    fmt::print(stderr, "{}[{}/{}] {} {}: {}{}", erase(), done, total, trial.candidate.family->name(),
               trial.candidate.config.text(), failed ? "failed: " + trial.failure : fmt::format("{:.4g} ms", trial.ms),
               failed || !terminal_ ? "\n" : "");
  }

 private:
  const char* erase() const { return terminal_ ? "\r\x1b[K" : ""; }
  bool terminal_ = isatty(STDERR_FILENO) != 0;
};

Winner tune_one(const Device& device, const Workload& workload, TuneOptions options) {
  const Progress progress;
  options.on_trial = [&](const Trial& trial, std::size_t done, std::size_t total) {
    progress.show(trial, done, total);
  };
  return attnjit::tune(device, workload, options);
}

}  // namespace

void tune(const Options& options) {
  // Every mistake in the arguments shows before any time is spent.
  std::vector<Spec> specs;
  const std::size_t shapes = std::max<std::size_t>(options.shapes.size(), 1);
  for (std::size_t index = 0; index < options.specs.size(); ++index) {
    specs.push_back(options.load_spec(index));
    for (std::size_t shape = 0; shape < shapes && options.input.empty(); ++shape)
      make_problem(specs.back(), options.shape(shape));
  }
  const TuneOptions each{parse_duration(options.budget) / static_cast<double>(specs.size() * shapes),
                         options.restriction()};
  const Device device = options.open_device();
  for (const Spec& spec : specs) {
    for (std::size_t shape = 0; shape < shapes; ++shape) {
      const Winner winner = tune_one(device, options.load_workload(spec, shape), each);
      fmt::print("{} {}: {} {}, {:.4g} ms ({:.2f}x the default)\n", spec.name(),
                 options.input.empty() ? options.shape(shape).text() : options.input, winner.family, winner.config,
                 winner.ms, winner.default_ms / winner.ms);
      std::fflush(stdout);
    }
  }
}

}  // namespace attnjit::cli
