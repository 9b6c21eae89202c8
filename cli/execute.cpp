// The commands that launch one kernel: run, check and bench.

#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "generator/problem/identity.h"
#include "runtime/device_state.h"
#include "support/errors.h"
#include "support/stopwatch.h"
#include "tuner/check.h"
#include "tuner/data/safetensors.h"
#include "tuner/reference/reference.h"
#include "tuner/runner.h"
#include "tuner/work.h"

namespace attnjit::cli {
namespace {

/// Inputs from a file stay as they are.
Workload completed(const Options& options, const Device& device, const Workload& workload) {
  return options.input.empty() && !options.compile_only ? run_forward(device, workload) : workload;
}

}  // namespace

void run(const Options& options) {
  const Workload workload = options.load_workload(options.load_spec());
  const std::filesystem::path folder = std::filesystem::absolute(options.output).parent_path();
  if (!is_directory(folder)) reject("cannot write '{}': there is no folder '{}'", options.output, folder.string());
  if (std::filesystem::is_directory(options.output)) reject("cannot write '{}': it is a folder", options.output);
  if (options.reference) {
    save_safetensors(options.output, run_reference(workload));
    return;
  }
  Runner runner(options.open_device(), workload);
  save_safetensors(options.output, runner.run(runner.plan(options.plan_options())));
}

void check(const Options& options) {
  const Spec spec = options.load_spec();
  const Workload given = options.load_workload(spec);
  const Device device = options.open_device();
  const auto check_one = [&](std::string_view label, const Workload& inputs) {
    const Workload workload = completed(options, device, inputs);
    const HostBinding host(workload);
    Runner runner(device, workload);
    const Plan plan = runner.plan(options.plan_options());
    if (options.compile_only) return;
    const Check result = check_plan(plan, runner, host);
    if (!result.passed) fail("{}: {}", label, result.text);
    fmt::print("ok  {}: {}\n", label, result.text);
  };
  check_one(options.input.empty() ? options.shape().text() : options.input, given);
  if (!options.input.empty()) return;
  const Shape uneven = small_shape(HostBinding(given).problem(), options.shape());
  check_one("uneven lengths", synthesise(spec, uneven, given.params, Lengths::uneven));
}

void bench(const Options& options) {
  const double seconds = parse_duration(options.duration);
  const Workload given = options.load_workload(options.load_spec());
  const Device device = options.open_device();
  const Backend& backend = *device.state()->backend;
  if (backend.is_emulated()) reject("an emulator's timings mean nothing, so it cannot be benchmarked");
  const double load_ms = options.strict ? 0 : Stopwatch::milliseconds_of([&] { backend.compiler(); });
  const Workload workload = completed(options, device, given);
  const HostBinding host(workload);
  Runner runner(device, workload);
  std::optional<Plan> plan;
  const double compile_ms = Stopwatch::milliseconds_of([&] { plan = runner.plan(options.plan_options()); });
  const double ms = median_time(runner, plan.value(), seconds);

  const Work work = count_work(host);
  const double tflops = work.flops / ms / 1e9;
  const double gbps = work.bytes / ms / 1e6;
  const KernelChoice choice = main_choice(*plan, host.binding().sizes());
  if (options.json) {
    const nlohmann::ordered_json result = {{"ms", ms},
                                           {"tflops", tflops},
                                           {"gbps", gbps},
                                           {"compile_ms", compile_ms},
                                           {"compiler_load_ms", load_ms},
                                           {"device", device.info().id},
                                           {"device_name", device.info().name},
                                           {"family", choice.family},
                                           {"config", choice.config},
                                           {"config_source", choice.source},
                                           {"workspace_bytes", plan->workspace_bytes()}};
    fmt::print("{}\n", result.dump());
    return;
  }
  fmt::print("{} ({}) on {}\n{:.4g} ms, {:.4g} TFLOP/s, {:.4g} GB/s\n{} {} ({}), ready in {:.1f} ms\n",
             workload.spec.name(), dims_of(host.problem()), device.info().name, ms, tflops, gbps, choice.family,
             choice.config, choice.source, compile_ms);
}

}  // namespace attnjit::cli
