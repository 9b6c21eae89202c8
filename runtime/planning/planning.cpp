#include <algorithm>

#include "generator/problem/identity.h"
#include "runtime/plan_state.h"
#include "runtime/planning/plan_record.h"
#include "runtime/planning/selection.h"
#include "support/arithmetic.h"
#include "support/errors.h"
#include "support/fork.h"

namespace attnjit {
namespace {

Sizes or_else(const Sizes& given, const Sizes& shown) {
  const auto pick = [](std::string_view name, std::int64_t size, std::int64_t otherwise) {
    if (size < 0 || size > int32_max) reject("a plan's {} must be from 0 to 2^31 - 1, but is {}", name, size);
    return size > 0 ? size : otherwise;
  };
  return {pick("batch", given.batch, shown.batch), pick("query_tokens", given.query_tokens, shown.query_tokens),
          pick("kv_len", given.kv_len, shown.kv_len)};
}

std::vector<Phase> phases_of(const Plan::State& plan, const Sizes& typical, const Restriction& restriction) {
  if (plan.problem.modes().pass != Pass::forward) return {Phase::prefill};
  // A forced kernel takes every sequence. Typical sizes must not decide a deterministic one.
  if (!restriction.empty()) return {plan.device->deterministic ? Phase::prefill : phase_of(plan.problem, typical)};
  if (plan.largest.query_tokens <= most_decode_tokens(plan.problem)) return {Phase::decode};
  return {Phase::decode, Phase::prefill};
}

/// Sizes that stand for `phase` in the database, when `typical` may describe the other phase.
Sizes sizes_for(Phase phase, const Problem& problem, Sizes typical, const Sizes& largest) {
  if (phase_of(problem, typical) == phase) return typical;
  const std::int64_t one_token_each = problem.modes().q_layout == Layout::ragged ? typical.batch : 1;
  typical.query_tokens = phase == Phase::decode ? one_token_each : largest.query_tokens;
  return typical;
}

/// The spec's own tensors, whose summaries live in the workspace, grown to the plan's bounds.
void grow_declared_tensors(const Problem& problem, const Sizes& shown, const Sizes& largest, Tensors& tensors) {
  for (const TensorDeclaration& declared : problem.definition->tensors) {
    if (tensors.find(declared.name) == nullptr) continue;
    TensorView view = *tensors.find(declared.name);
    for (std::size_t axis = 0; axis < declared.axes.size() && axis < view.shape.size(); ++axis) {
      const auto grow = [&](std::int64_t Sizes::* size) {
        const bool broadcast = view.shape[axis] == 1 && shown.*size > 1;
        if (!broadcast) view.shape[axis] = std::max(view.shape[axis], largest.*size);
      };
      using AxisKind = TensorDeclaration::Axis::Kind;
      if (declared.axes[axis].kind == AxisKind::batch) grow(&Sizes::batch);
      if (declared.axes[axis].kind == AxisKind::q_len) grow(&Sizes::query_tokens);
      if (declared.axes[axis].kind == AxisKind::kv_len) grow(&Sizes::kv_len);
    }
    tensors.set(declared.name, view);
  }
}

/// Gives each stage enough for the plan's bounds.
void lay_out_workspace(Plan::State& plan, Tensors tensors, const Sizes& asked) {
  Binding binding(plan.problem, tensors, Binding::Outputs::may_be_absent);
  // Only a bound that the caller gave makes a tensor grow: a cache's capacity says nothing of its mask's width.
  grow_declared_tensors(plan.problem, binding.sizes(), asked, tensors);
  binding.symbols[Symbol::batch] = plan.largest.batch;
  binding.symbols[Symbol::q_tokens] = plan.largest.query_tokens;
  if (plan.problem.modes().pass == Pass::backward) binding.symbols[Symbol::kv_tokens] = plan.largest.kv_len;
  binding.symbols[Symbol::keys] = std::max(binding.output_keys(), asked.kv_len);
  if (const int page_size = plan.problem.geometry.page_size; page_size > 0) {
    const std::int64_t entries =
        ceil_div(asked.kv_len, page_size) * (plan.problem.flat_page_table ? plan.largest.batch : 1);
    binding.symbols[Symbol::table] = std::max(binding.symbols[Symbol::table], entries);
  }
  const bool run_together = plan.problem.modes().q_layout == Layout::ragged || plan.device->deterministic;
  for (Plan::State::Stage& stage : plan.stages) {
    const std::int64_t bytes = stage.program.workspace_bytes.evaluate(binding);
    if (run_together && &stage != &plan.stages.front())
      stage.workspace_begin = plan.stages.front().workspace_end = round_up(plan.workspace_bytes, workspace_alignment);
    plan.workspace_bytes = std::max(plan.workspace_bytes, stage.workspace_begin + bytes);
  }
}

}  // namespace

Plan Device::plan(const Spec& spec, const Tensors& tensors, const PlanOptions& options) const {
  const ForkBarrier barrier;
  const Target& target = state_->usable_backend().target();
  const auto plan =
      std::make_shared<Plan::State>(Plan::State{state_, Problem(spec.definition(), tensors, target.row_alignment)});
  const Problem& problem = plan->problem;
  check_params(*problem.definition, options.params);
  if (problem.modes().pass == Pass::weights && !problem.gives("weights") && !problem.gives("key_totals"))
    reject("kind = weights needs one of its outputs, 'weights' and 'key_totals', among the tensors");
  const Sizes shown = Binding(problem, tensors, Binding::Outputs::may_be_absent).sizes();
  plan->largest = or_else(options.largest, shown);
  const Sizes typical = or_else(options.typical, shown);

  const Restriction restriction{options.family, Config::parse(options.config)};
  const SearchPath databases(state_->database);
  std::vector<Sizes> looked_up;
  for (const Phase phase : phases_of(*plan, typical, restriction)) {
    const Request request{problem, target, phase, state_->deterministic};
    const Sizes sizes = sizes_for(phase, problem, typical, plan->largest);
    if (phase_of(problem, sizes) == phase) looked_up.push_back(sizes);
    const auto [candidate, source] = select_kernel(request, sizes, restriction, *this, databases);
    plan->stages.push_back(
        {{std::string(name_of(phase)), std::string(candidate.family->name()), candidate.config.text(), source},
         candidate.family->build(request, candidate.config)});
  }
  lay_out_workspace(*plan, tensors, options.largest);
  plan->batch_inputs = BatchInputs::of(problem);
  log_plan({problem, looked_up, restriction, state_->deterministic, options.params});
  try {
    plan->load_kernels(databases);
  } catch (const Error& error) {
    if (!state_->kernels.is_strict()) throw;
    // A server has many plans, and its operator needs to know which one to pack.
    throw Error(error.kind(), fmt::format("cannot plan '{}' ({}) at batch={},q_len={},kv_len={}: {}",
                                          readable_name(*problem.definition), dims_of(problem), typical.batch,
                                          typical.query_tokens, typical.kv_len, error.what()));
  }
  return Plan(plan);
}

}  // namespace attnjit
