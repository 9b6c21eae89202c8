#include "python/native/workbench.h"

#include <nanobind/stl/string.h>

#include "generator/problem/identity.h"
#include "runtime/device_state.h"
#include "support/errors.h"
#include "support/fork.h"
#include "support/text.h"
#include "tuner/check.h"
#include "tuner/data/safetensors.h"
#include "tuner/host_copies.h"
#include "tuner/inspection/explanation.h"
#include "tuner/inspection/listing.h"
#include "tuner/search/progress.h"

namespace attnjit::python {
namespace {

namespace nb = nanobind;

template <class Work>
auto without_gil(const Work& work) {
  const nb::gil_scoped_release unlocked;
  return work();
}

/// A compiler's message need not be UTF-8.
nb::object text_of(const std::string& bytes) {
  return nb::bytes(bytes.data(), bytes.size()).attr("decode")("utf-8", "replace");
}

/// Trials are stored under their file's name. With this one, a later run goes on from those with the same mask.
std::string file_name_of(const Problem& problem, const HostTensors& inputs) {
  std::string digests;
  for (const int index : BatchInputs::of(problem).operands) {
    const auto input = inputs.find(problem.operand(index).name);
    if (input == inputs.end() || problem.operand(index).has_rows()) continue;
    const std::span<const std::byte> bytes = input->second.bytes();
    digests += digest({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  }
  return digest(digests) + ".safetensors";
}

}  // namespace

Workbench::Workbench(PlanCache& plans, const ArrayDevice& device, const nb::dict& arguments, nb::handle expose,
                     std::uintptr_t stream)
    : plans_(plans),
      device_(device.device()),
      arguments_(plans, device, arguments, expose, stream),
      problem_(plans.spec().definition(), arguments_.tensors, device_.state()->backend->target().row_alignment) {
  Binding given(problem_, arguments_.tensors, Binding::Outputs::may_be_absent);
  given.bind_params(arguments_.params);
  Tensors whole = arguments_.tensors;
  sizes_ = plans.add_outputs(problem_, whole);
  problem_ = Problem(plans.spec().definition(), whole, problem_.row_alignment);
}

Request Workbench::request() const {
  const Device::State& state = *device_.state();
  return {problem_, state.backend->target(), phase_of(problem_, sizes_), state.deterministic};
}

const Plan* Workbench::existing_plan() const {
  Tensors tensors = arguments_.tensors;
  return plans_.find(device_, tensors);
}

Selection Workbench::selection(const Request& request, const Plan* plan) const {
  const ForkBarrier barrier;
  if (plan != nullptr) {
    const KernelChoice choice = main_choice(*plan, sizes_);
    const Candidate candidate = find_candidate(request, choice.family, choice.config);
    if (candidate.family != nullptr) return {candidate, choice.source};
  }
  return select_kernel(request, sizes_, {}, device_);
}

Tensors Workbench::with_outputs(Tensors given) const {
  plans_.add_outputs(Problem(plans_.spec().definition(), given, problem_.row_alignment), given);
  return given;
}

std::tuple<std::string, std::string, std::string> Workbench::explain(std::int64_t sequence, std::int64_t head) const {
  const Plan* plan = existing_plan();
  const nb::gil_scoped_release unlocked;
  const Request wanted = request();
  Explanation explanation(device_, wanted, selection(wanted, plan));
  const MaskInputs inputs(device_, problem_, arguments_.tensors);
  explanation.examine(HostBinding(plans_.spec(), inputs.views, arguments_.params), {sequence, head, true});
  return {explanation.json(), explanation.text(), explanation.svg()};
}

std::string Workbench::source() const {
  const Plan* plan = existing_plan();
  const nb::gil_scoped_release unlocked;
  const Request wanted = request();
  const Candidate candidate = selection(wanted, plan).candidate;
  return listing_of(candidate.family->build(wanted, candidate.config));
}

nb::dict Workbench::check() {
  Tensors given = arguments_.tensors;
  if (problem_.modes().kind == Kind::indexer) {  // Its choices are judged by their scores.
    const Operand& scores = problem_.operand("scores");
    const Binding binding(problem_, arguments_.tensors, Binding::Outputs::may_be_absent);
    given.set(scores.name, {nullptr, scores.dtype, binding.shape_for(scores)});
  }
  Tensors tensors = with_outputs(given);
  const HostCall copy = without_gil([&] { return HostCall(device_, plans_.spec(), tensors, arguments_.params); });
  Runner runner = without_gil([&] { return Runner(device_, copy, tensors); });
  // The same plan as the call's, unless the call writes to strided rows, which the runner's are not.
  tensors = given;
  for (const auto& [name, view] : given) tensors.set(name, *runner.tensors().find(name));
  const Plan* plan = plans_.find(device_, tensors);
  if (plan == nullptr) plan = &plans_.create(device_, tensors, arguments_.params);
  const Check result = without_gil([&] { return check_plan(*plan, runner, copy.bind()); });
  nb::dict fields;
  fields["passed"] = result.passed;
  fields["family"] = result.choice.family;
  fields["config"] = result.choice.config;
  fields["error"] = result.error;
  fields["tolerance"] = result.tolerance;
  fields["checked_rows"] = result.checked_rows;
  fields["total_rows"] = result.total_rows;
  fields["text"] = result.text;
  return fields;
}

nb::list Workbench::reference(nb::handle allocate) {
  const HostTensors results = without_gil([&] {
    const HostCall copy(device_, plans_.spec(), with_outputs(arguments_.tensors), arguments_.params);
    copy.run_reference();
    return copy.outputs;
  });
  std::vector<std::string> names = plans_.outputs();
  for (const Operand& operand : problem_.operands) {
    if (operand.use == Operand::Use::updated && operand.present) names.push_back(operand.name);
  }
  nb::list arrays;
  for (const std::string& name : names) {
    const HostTensor& result = results.at(name);
    const nb::object array = new_array(allocate, result.shape(), result.dtype());
    const TensorView view = arguments_.hold(name, array, true);
    device_.upload(static_cast<std::byte*>(view.data) + view.byte_offset, result.bytes().data(), result.bytes().size());
    arrays.append(array);
  }
  return arrays;
}

nb::dict Workbench::tune(double seconds, const std::string& program, const std::string& folder, nb::handle on_trial) {
  const Device::State& state = *device_.state();
  const Target& target = state.backend->target();
  require_tunable(device_);
  if (state.deterministic) reject("deterministic mode takes no tuned config, so there is nothing to tune");
  const auto show = [&](const Trial& trial, std::size_t tried, std::size_t total) {
    const nb::gil_scoped_acquire locked;
    on_trial(text_of(progress_line(trial, tried, total)), trial.result.ok());
  };
  const Outcome outcome = without_gil([&] {
    // Candidates run in another process, since one of them may crash or hang.
    const std::string file = [&] {
      const HostTensors inputs = copy_inputs(device_, problem_, arguments_.tensors);
      const std::string path = folder + "/" + file_name_of(problem_, inputs);
      save_safetensors(path, inputs);
      return path;
    }();
    const Job job = Job::of_file(plans_.spec(), file, arguments_.params, target.row_alignment);
    if (dims_of(job.problem()) != dims_of(problem_))
      unsupported("the tuner takes only contiguous, aligned rows, but these tensors are {}", dims_of(problem_));
    const DeviceOptions options{.threads = state.backend->uses_host_memory() ? target.workers : 0,
                                .cache_folder = state.self_checks.folder.parent_path().string(),
                                .database = state.database.string()};
    return attnjit::tune(job, target, {{program, "worker"}, state.id, options},
                         {.budget_seconds = seconds, .on_trial = show});
  });
  nb::dict fields;
  fields["family"] = outcome.winner.family;
  fields["config"] = outcome.winner.config;
  fields["ms"] = outcome.winner.ms;
  fields["default_ms"] = outcome.winner.default_ms;
  fields["trials"] = outcome.trials.size();
  fields["candidates"] = outcome.candidates;
  fields["text"] = outcome_line(outcome, state.id);
  return fields;
}

void Workbench::plan() {
  Tensors tensors = arguments_.tensors;
  plans_.create_for_own_sizes(device_, tensors, arguments_.params);
}

void Workbench::plan_ahead(std::int64_t batch, std::int64_t query_tokens, std::int64_t kv_len) {
  plans_.plan_ahead(device_, arguments_.tensors, {batch, query_tokens, kv_len}, arguments_.params);
}

}  // namespace attnjit::python
