// The commands that list what there is: devices, specs, db list and db find.

#include "cli/commands.h"
#include "cli/json.h"
#include "runtime/database/database.h"
#include "runtime/device_state.h"
#include "runtime/planning/selection.h"
#include "support/errors.h"
#include "support/stopwatch.h"
#include "tuner/job.h"
#include "tuner/runner.h"

namespace attnjit::cli {

void list_devices(const Options& options) {
  Json all = Json::array();
  for (const DeviceInfo& device : Device::list()) {
    all.push_back({{"id", device.id}, {"name", device.name}, {"architecture", device.architecture}});
    if (!options.json) fmt::print("{:<7} {:<7} {}\n", device.id, device.architecture, device.name);
  }
  if (options.json) print_json(all);
}

void list_specs(const Options& options) {
  if (!options.specs.empty()) return fmt::print("{}", options.load_spec().definition()->sources.front().text);
  for (const std::string& name : Spec::builtin_names()) {
    const Spec spec = Spec::load(name);
    const std::string& text = spec.definition()->sources.front().text;
    fmt::print("{:<21}{}\n", name, text.substr(2, text.find('\n') - 2));  // Each starts with a comment.
  }
}

void list_database(const Options& options) {
  const std::filesystem::path path = database_path(options.device_options());
  const bool expected = !options.database.empty() || exists(path);
  const std::vector<Winner> winners =
      expected ? Database(path, Database::Access::read).winners() : std::vector<Winner>();
  Json all = Json::array();
  for (const Winner& winner : winners) {
    const TuningKey& key = winner.key;
    all.push_back({{"spec", winner.spec},
                   {"dims", key.dims},
                   {"phase", key.phase},
                   {"device", key.device},
                   {"workers", key.workers},
                   {"batch", key.bucket.batch},
                   {"query_tokens", key.bucket.query_tokens},
                   {"kv_len", key.bucket.kv_len},
                   {"family", winner.family},
                   {"config", winner.config},
                   {"ms", winner.ms},
                   {"default_ms", winner.default_ms}});
    if (options.json) continue;
    fmt::print("{} ({}) up to batch={},q_len={},kv_len={} on {} x{}: {} {}, {:.4g} ms ({:.2f}x the default)\n",
               winner.spec, key.dims, key.bucket.batch, key.bucket.query_tokens, key.bucket.kv_len, key.device,
               key.workers, winner.family, winner.config, winner.ms, winner.default_ms / winner.ms);
  }
  if (options.json) print_json(all);
  if (winners.empty()) fmt::print(stderr, "no records in '{}'\n", path.string());
}

void find_in_database(const Options& options) {
  const Device device = options.open_device();
  const Target& target = device.state()->backend->target();
  const Spec spec = options.load_spec();
  const Job job = options.input.empty()
                      ? Job::of_shape(spec, options.shape(), options.param_values(), target.row_alignment)
                      : Job::of_file(spec, options.input, options.param_values(), target.row_alignment);
  Selection found;
  // Each look-up opens the files afresh, but a process's first also pages in SQLite's code.
  std::vector<double> times(5);
  for (double& time : times) {
    time = Stopwatch::milliseconds_of([&] {
      found = select_kernel(job.request(target), job.sizes(), options.restriction(), device.state()->database);
    });
  }
  const double ms = median(times);
  const Candidate& candidate = found.candidate;
  if (options.json) {
    print_json({{"family", candidate.family->name()},
                {"config", candidate.config.text()},
                {"config_source", found.source},
                {"lookup_ms", ms},
                {"first_lookup_ms", times.front()}});
  } else {
    fmt::print("{} {} ({}), found in {:.2f} ms\n", candidate.family->name(), candidate.config.text(), found.source, ms);
  }
}

}  // namespace attnjit::cli
