// The commands that show what would run: emit and explain.

#include <algorithm>

#include "cli/commands.h"
#include "generator/backends.h"
#include "runtime/device_state.h"
#include "runtime/planning/selection.h"
#include "support/arithmetic.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/text.h"
#include "tuner/data/synthesis.h"
#include "tuner/inspection/explanation.h"
#include "tuner/inspection/listing.h"
#include "tuner/job.h"

namespace attnjit::cli {
namespace {

Target parse_target(const Options& options) {
  const std::string& name = options.target;
  const auto target_of = [&](std::string_view device) {
    return Device::open(std::string(device), options.device_options()).state()->backend->target();
  };
  if (name.empty()) return target_of(options.device);
  std::vector<std::string> languages;
  for (const Generator& generator : generators()) {
    if (name == generator.language && !generator.device.empty()) return target_of(generator.device);
    if (const std::optional<Target> target = generator.parse_target(name)) return *target;
    languages.emplace_back(generator.language);
  }
  reject("unknown target '{}'{}", name, suggestion(name, languages));
}

/// The problem and its sizes, without making up any data.
std::pair<Problem, Sizes> describe_work(const Options& options, const Target& target) {
  const Spec spec = options.load_spec();
  if (!options.input.empty()) {
    const Workload workload = options.load_workload(spec);
    HostTensors tensors = workload.make_outputs();
    tensors.insert(workload.inputs.begin(), workload.inputs.end());
    return {Problem(spec.definition(), views_of(tensors), target.row_alignment),
            HostBinding(workload).binding().sizes()};
  }
  const Shape shape = options.shape();
  Problem problem = make_problem(spec, shape, Lengths::equal, target.row_alignment);
  const Sizes sizes = sizes_of(problem, shape);
  return {std::move(problem), sizes};
}

/// Where a mask or a list of keys is too large to make up, it is made for shorter sequences.
Outline outline_to_draw(const Options& options, std::vector<std::string>& notes) {
  constexpr double affordable_bytes = 512e6;
  constexpr double quick_bytes = 64e6;
  const Spec spec = options.load_spec();
  const Params params = options.param_values();
  require_params(*spec.definition(), params);
  Shape shape = options.shape();
  std::optional<Outline> made = outline(spec, shape, params, affordable_bytes);
  if (made) return std::move(*made);
  while (!made) {
    shape.q_len = ceil_div(shape.q_len, 2);
    shape.kv_len = ceil_div(shape.kv_len, 2);
    made = outline(spec, shape, params, std::max(shape.q_len, shape.kv_len) > 1 ? quick_bytes : infinity);
  }
  notes.push_back(
      fmt::format("The tensors that decide the tiles are too large to make up, so the map is for q_len={},kv_len={}.",
                  shape.q_len, shape.kv_len));
  return std::move(*made);
}

}  // namespace

void emit(const Options& options) {
  const Target target = parse_target(options);
  const auto [problem, sizes] = describe_work(options, target);
  const Request request{problem, target, phase_of(problem, sizes)};
  const Candidate candidate =
      select_kernel(request, sizes, options.restriction(), database_path(options.device_options())).candidate;
  const Program program = candidate.family->build(request, candidate.config);
  if (options.output.empty()) return fmt::print("{}", listing_of(program));
  const std::filesystem::path folder = options.output;
  std::filesystem::create_directories(folder);
  for (const auto& [name, text] : export_program(program, problem, target)) write_file(folder / name, {text});
}

void explain(const Options& options) {
  const Device device = options.open_device();
  const Target& target = device.state()->backend->target();
  const auto [problem, sizes] = describe_work(options, target);
  const Request request{problem, target, phase_of(problem, sizes)};
  Explanation explanation(device, request, select_kernel(request, sizes, options.restriction(), device));
  const Focus focus{.sequence = options.sequence, .head = options.head, .draws = !options.svg.empty()};
  if (options.input.empty()) {
    const Outline made = outline_to_draw(options, explanation.notes);
    explanation.examine(HostBinding(made.spec, made.tensors, options.param_values()), focus);
  } else {
    explanation.examine(HostBinding(options.load_workload(options.load_spec())), focus);
  }
  if (focus.draws) write_file(options.svg, {explanation.svg()});
  fmt::print("{}\n", options.json ? explanation.json() : explanation.text());
}

}  // namespace attnjit::cli
