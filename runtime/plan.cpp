#include "attnjit/plan.h"

#include <algorithm>
#include <array>
#include <bit>
#include <span>

#include "generator/backends.h"
#include "generator/kernel/family.h"
#include "runtime/plan_state.h"
#include "support/arithmetic.h"
#include "support/errors.h"
#include "support/views.h"

namespace attnjit {
namespace {

using Steps = Plan::State::Steps;

bool is_contiguous(const TensorView& view) {
  std::int64_t packed = 1;
  for (std::size_t axis = view.shape.size(); axis-- > 0; packed *= view.shape[axis]) {
    if (view.shape[axis] > 1 && view.stride(axis) != packed) return false;
  }
  return true;
}

void check_fill(const Step& step, const Binding& binding, std::int64_t workspace_bytes) {
  constexpr int word_bytes = 4;
  const std::int64_t offset = step.arguments[1].value.evaluate(binding);
  const std::int64_t bytes = step.arguments[2].value.evaluate(binding);
  if (bytes == 0) return;
  std::string_view name = "workspace";
  std::int64_t room = workspace_bytes;
  if (const Argument& memory = step.arguments[0]; memory.kind == Argument::Kind::tensor) {
    const TensorView& view = *binding.view(memory.index);
    name = binding.problem().operand(memory.index).name;
    if (!is_contiguous(view) || (reinterpret_cast<std::uintptr_t>(view.data) + view.byte_offset) % word_bytes != 0)
      reject("the tensor '{}' must be contiguous and aligned to {} bytes, since the plan fills it", name, word_bytes);
    room = count_elements(view.shape) * static_cast<std::int64_t>(size_of(view.dtype));
  }
  if (offset < 0 || bytes < 0 || bytes > room - offset || (offset | bytes) % word_bytes != 0)
    fail("internal: cannot fill {} bytes from byte {} of '{}', which has {}, in words", bytes, offset, name, room);
}

std::int64_t room_of(const Plan::State& plan, const Plan::State::Stage& stage) {
  return std::min(stage.workspace_end, plan.workspace_bytes) - stage.workspace_begin;
}

void check_bounds(const Plan::State& plan, const Binding& binding) {
  const Sizes sizes = binding.sizes();
  const auto check = [](std::string_view name, std::int64_t size, std::int64_t bound) {
    if (size > bound)
      reject("{} is {}, but the plan's largest is {}; plan again with a greater `largest.{}`", name, size, bound, name);
  };
  check("batch", sizes.batch, plan.largest.batch);
  check("query_tokens", sizes.query_tokens, plan.largest.query_tokens);
  // Where the lengths are on the device, any that the cache holds will work. But the backward pass needs workspace for
  // all of the cache.
  if (plan.problem.modes().pass == Pass::backward || (!plan.problem.has("kv_lens") && !plan.problem.has("kv_offsets")))
    check("kv_len", sizes.kv_len, plan.largest.kv_len);
  for (const auto& stage : plan.stages) {
    const std::int64_t room = room_of(plan, stage);
    if (stage.program.workspace_bytes.evaluate(binding) > room) {
      reject(
          "{}a tensor that the mask or score reads is larger than the plan allows for; plan again with the largest one",
          plan.problem.gives("key_totals") ? "'key_totals' or " : "");
    }
    for (const Step& step : stage.program.steps) {
      if (step.is_fill) check_fill(step, binding, room);
    }
  }
}

void check_memory(const std::string& name, const TensorView& view, const Backend& backend) {
  if (has_no_elements(view.shape)) return;
  if (view.data == nullptr) reject("the tensor '{}' has no data", name);
  if (const std::optional<std::size_t> length = backend.length_of(view.data)) {
    const auto [begin, end] = bytes_reached(view);
    if (begin < 0 || end > static_cast<double>(*length))
      reject("the tensor '{}' spans bytes {} to {}, but its buffer has {}", name, begin, end, *length);
  }
  if (!backend.uses_host_memory() &&
      (reinterpret_cast<std::uintptr_t>(view.data) + view.byte_offset) % size_of(view.dtype) != 0) {
    reject("the tensor '{}' is not aligned to its elements", name);
  }
}

/// The caller's workspace may start anywhere.
std::size_t callers_workspace_bytes(const Plan::State& plan) {
  return static_cast<std::size_t>(plan.workspace_bytes > 0 ? plan.workspace_bytes + workspace_alignment : 0);
}

void check_workspace(void* workspace, std::size_t bytes, const Backend& backend) {
  if (bytes == 0) return;
  if (workspace == nullptr) reject("the launch needs a workspace of {} bytes", bytes);
  if (const std::size_t length = backend.length_of(workspace).value_or(bytes); length < bytes)
    reject("the launch needs a workspace of {} bytes, but its buffer has {}", bytes, length);
}

/// The argument words for the workspace, and for the stand-in of an empty tensor.
struct OtherMemory {
  std::uint64_t workspace;
  std::uint64_t zeros;
};

std::uint64_t encode(const Argument& argument, const Plan::State& plan, const Binding& binding, OtherMemory other) {
  if (argument.kind == Argument::Kind::tensor) {
    const TensorView& view = *binding.view(argument.index);
    return has_no_elements(view.shape) ? other.zeros : plan.device->backend->locate(view);
  }
  if (argument.kind == Argument::Kind::param) {
    const double value = binding.param(argument.index);
    const bool real = plan.problem.definition->params[static_cast<std::size_t>(argument.index)].type == Type::real;
    return real ? std::bit_cast<std::uint32_t>(static_cast<float>(value))
                : static_cast<std::uint32_t>(static_cast<std::int32_t>(value));
  }
  return static_cast<std::uint64_t>(argument.value.evaluate(binding)) +
         (argument.kind == Argument::Kind::scratch ? other.workspace : 0);
}

/// A step of a batch may read what those before it wrote, so preparing runs them too.
std::size_t steps_to_prepare(const Program& program, const Binding& binding) {
  std::size_t count = program.steps.size();
  while (count > 0 && program.steps[count - 1].is_per_batch.evaluate(binding) == 0) --count;
  return count;
}

void run_stage(const Plan::State& plan, const Plan::State::Stage& stage, Steps steps, Binding& binding,
               OtherMemory other, void* stream) {
  const std::size_t count = steps == Steps::per_batch ? steps_to_prepare(stage.program, binding) : stage.kernels.size();
  std::array<std::byte, 4096> storage;
  bool uses_pdl = false;
  for (std::size_t i = 0; i < count; ++i) {
    const Step& step = stage.program.steps[i];
    if (steps == Steps::per_layer && step.is_per_batch.evaluate(binding) != 0) continue;
    const std::int64_t rounds = step.rounds.evaluate(binding);
    for (std::int64_t round = 0; round < rounds; ++round) {
      binding.symbols[Symbol::round] = round;
      const std::int64_t grid = step.grid.evaluate(binding);
      if (grid == 0) continue;
      std::pmr::monotonic_buffer_resource arena(storage.data(), storage.size());
      std::pmr::vector<std::uint64_t> words(step.arguments.size(), &arena);
      std::ranges::transform(step.arguments, words.begin(),
                             [&](const Argument& argument) { return encode(argument, plan, binding, other); });
      if (uses_pdl) {
        stage.kernels[i]->launch_with_pdl(words, grid, stream);
      } else {
        stage.kernels[i]->launch(words, grid, stream);
      }
      uses_pdl = step.allows_pdl;
    }
  }
}

void run_stages(const Plan::State& plan, Steps steps, Binding& binding, std::span<const OtherMemory> other,
                void* stream) {
  const auto run = [&](std::size_t stage, std::int64_t least_span, std::int64_t most_span) {
    binding.symbols[Symbol::least_span] = least_span;
    binding.symbols[Symbol::most_span] = most_span;
    run_stage(plan, plan.stages[stage], steps, binding, other[stage], stream);
  };
  constexpr std::size_t decode = 0;
  constexpr std::size_t prefill = 1;
  const Sizes sizes = binding.sizes();
  const int boundary = most_decode_tokens(plan.problem);
  const bool ragged = plan.problem.modes().q_layout == Layout::ragged;
  // In deterministic mode each sequence's own length decides. Otherwise either kernel will do, so a guess is enough.
  const bool is_exact = plan.device->deterministic;
  const std::int64_t one_token_each = ragged && !is_exact ? sizes.batch : 0;
  const bool may_be_mixed = is_exact ? ragged || plan.problem.has("q_lens") : ragged && sizes.batch > 1;
  if (plan.stages.size() == 1 || sizes.query_tokens <= std::max<std::int64_t>(boundary, one_token_each)) {
    run(decode, 0, int32_max);
  } else if (!may_be_mixed) {
    run(prefill, 0, int32_max);
  } else {
    // Only the device knows the lengths in a mixed batch, so each kernel skips the other phase's sequences.
    run(prefill, boundary + 1, int32_max);
    run(decode, 0, boundary);
  }
}

}  // namespace

void Plan::State::load_kernels(const SearchPath& databases) {
  std::vector<const Step*> steps;
  for (const Stage& stage : stages) {
    check_program(stage.program, problem, device->backend->target());
    for (const Step& step : stage.program.steps) steps.push_back(&step);
  }
  const std::vector<KernelCache::Kernel> kernels = device->kernels.get(steps, databases);
  auto next = kernels.begin();
  for (Stage& stage : stages) {
    for (Step& step : stage.program.steps) {
      stage.kernels.push_back(*next++);
      step.source = std::string();
    }
  }
}

std::size_t Plan::State::workspace_touched(const Tensors& tensors) const {
  if (problem.modes().pass == Pass::forward) return callers_workspace_bytes(*this);
  const std::int64_t bytes = stages.front().program.workspace_bytes.evaluate(Binding(problem, tensors));
  return static_cast<std::size_t>(bytes + workspace_alignment);
}

void Plan::State::run(Steps steps, Binding& binding, const Tensors& tensors, const LaunchOptions& options) const {
  check_bounds(*this, binding);
  const Backend& backend = device->usable_backend();
  for (const auto& [name, view] : tensors) check_memory(name, view, backend);
  check_workspace(options.workspace, callers_workspace_bytes(*this), backend);

  const TensorView zeros{device->zeros.get(), DType::u8, {0}};
  std::array<TensorView, 2> workspaces;
  std::array<OtherMemory, 2> other{};
  for (std::size_t i = 0; i < stages.size(); ++i) {
    const std::int64_t bytes = room_of(*this, stages[i]);
    workspaces.at(i) = {options.workspace, DType::u8, {bytes}, {}, static_cast<std::size_t>(stages[i].workspace_begin)};
    other.at(i) = {bytes > 0 ? backend.locate_workspace(workspaces[i]) : 0, backend.locate(zeros)};
  }
  const auto run_steps = [&](void* stream) { run_stages(*this, steps, binding, other, stream); };
  backend.enqueue({problem, tensors, options, callers_workspace_bytes(*this), zeros.data}, std::cref(run_steps));
}

Plan::Plan(std::shared_ptr<const State> state) : state_(std::move(state)) {}

void Plan::launch(const Tensors& tensors, const LaunchOptions& options) const {
  Binding binding(state_->problem, tensors);
  binding.bind_params(options.params);
  state_->run(Steps::all, binding, tensors, options);
}

bool Plan::accepts(const Tensors& tensors, std::string* reason) const {
  try {
    check_bounds(*state_, Binding(state_->problem, tensors));
    return true;
  } catch (const Error& error) {
    if (reason != nullptr) *reason = error.what();
    return false;
  }
}

std::size_t Plan::workspace_bytes() const { return callers_workspace_bytes(*state_); }

std::vector<KernelChoice> Plan::choices() const {
  std::vector<KernelChoice> result;
  for (const auto& stage : state_->stages) result.push_back(stage.choice);
  return result;
}

}  // namespace attnjit
