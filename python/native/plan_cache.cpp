#include "python/native/plan_cache.h"

#include <algorithm>
#include <bit>
#include <iterator>

#include <fmt/ranges.h>

#include "generator/problem/binding.h"
#include "runtime/device_state.h"
#include "support/arithmetic.h"
#include "support/errors.h"

namespace attnjit::python {
namespace {

std::int64_t bound_of(std::int64_t size) {
  if (size <= 0) return size;
  return std::min<std::int64_t>(static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(size))), int32_max);
}

/// Dims that no spec's own axes can object to.
Signature any_signature() {
  constexpr int large = 1024;
  return {.geometry = {large, large, large, large, large, large, large, large, large}, .merge_rank = Dims::max_rank};
}

/// Axes are matched from the end, since the ranks of `outs` and `page_table` vary.
bool is_fixed(const Operand& operand, std::size_t from_end) {
  return from_end <= operand.axes.size() && operand.axes[operand.axes.size() - from_end].rule == Axis::Rule::fixed;
}

/// The workspace holds summaries of the spec's own tensors, whose axes may be longer than any sequence.
Tensors with_largest_own_tensors(const Problem& problem, Tensors tensors) {
  for (const TensorDeclaration& declared : problem.definition->tensors) {
    if (tensors.find(declared.name) == nullptr) continue;
    TensorView view = *tensors.find(declared.name);
    for (std::size_t index = 0; const Axis& axis : problem.operand(declared.name).axes) {
      std::int64_t& extent = view.shape[index++];
      if (axis.rule != Axis::Rule::fixed && axis.rule != Axis::Rule::symbol) extent = bound_of(extent);
    }
    tensors.set(declared.name, view);
  }
  return tensors;
}

template <class Value>
void append_bytes(std::string& key, const Value& value) {
  key.append(reinterpret_cast<const char*>(&value), sizeof value);
}

}  // namespace

PlanCache::PlanCache(Spec spec, const std::optional<std::vector<std::string>>& outputs) : spec_(std::move(spec)) {
  Signature signature = any_signature();
  if (!spec_.definition()->dims.contains("pe_dim")) signature.geometry.pe_dim = 0;
  operands_ = list_operands(*spec_.definition(), signature);
  std::vector<std::string> possible;
  for (const Operand& operand : operands_) {
    if (operand.use != Operand::Use::output) continue;
    possible.push_back(operand.name);
    if (!operand.optional) outputs_.push_back(operand.name);
  }
  if (!outputs) return;
  for (const std::string& name : *outputs) {
    if (std::ranges::count(possible, name) == 0)
      reject("the spec has no output '{}'; its outputs are [{}]", name, fmt::join(possible, ", "));
    if (std::ranges::count(*outputs, name) > 1) reject("the output '{}' is asked for twice", name);
  }
  for (const std::string& name : outputs_) {
    if (std::ranges::count(*outputs, name) == 0) reject("the outputs must include '{}'", name);
  }
  outputs_ = *outputs;
}

std::vector<KernelChoice> PlanCache::choices() const {
  const std::scoped_lock lock(mutex_);
  std::vector<KernelChoice> all;
  for (const auto& [key, entry] : entries_) std::ranges::copy(entry->plan.choices(), std::back_inserter(all));
  return all;
}

std::string PlanCache::key_of(const Device& device, const Tensors& tensors) const {
  const std::size_t alignment = device.state()->backend->target().row_alignment;
  std::string key;
  key.reserve(64 * tensors.size());
  append_bytes(key, reinterpret_cast<std::uintptr_t>(device.state().get()));  // Its plans keep it alive.
  for (const auto& [name, view] : tensors) {
    const auto operand = std::ranges::find(operands_, name, &Operand::name);
    if (operand == operands_.end()) return {};
    append_bytes(key, operand - operands_.begin());
    append_bytes(key, view.dtype);
    append_bytes(key, operand->has_rows() ? stride_class_of(view, alignment) : StrideClass::general);
    append_bytes(key, view.shape.size());
    for (std::size_t from_end = view.shape.size(); const std::int64_t extent : view.shape)
      append_bytes(key, is_fixed(*operand, from_end--) ? extent : bound_of(extent));
  }
  return key;
}

Sizes PlanCache::add_outputs(const Problem& problem, Tensors& tensors) const {
  const Binding binding(problem, tensors, Binding::Outputs::may_be_absent);
  const Sizes sizes = binding.sizes();
  for (const std::string& name : outputs_) {
    if (tensors.find(name) != nullptr) continue;
    const Operand& output = problem.operand(name);
    tensors.set(name, {nullptr, output.dtype, shape_of(output, binding.symbols)});
  }
  return sizes;
}

std::shared_ptr<const Plan> PlanCache::find(const Device& device, Tensors& tensors) const {
  const std::string key = key_of(device, tensors);
  std::shared_ptr<const Entry> entry;
  {
    const std::scoped_lock lock(mutex_);
    const auto found = entries_.find(key);
    if (found == entries_.end()) return nullptr;
    entry = found->second;
  }
  Tensors whole = tensors;
  add_outputs(entry->problem, whole);
  if (!entry->plan.accepts(whole)) return nullptr;
  tensors = std::move(whole);
  return {entry, &entry->plan};
}

std::shared_ptr<const Plan> PlanCache::create(const Device& device, Tensors& tensors) {
  const std::string key = key_of(device, tensors);
  Problem problem(spec_.definition(), tensors, device.state()->backend->target().row_alignment);
  const Sizes shown = add_outputs(problem, tensors);
  const Sizes largest{bound_of(shown.batch), bound_of(shown.query_tokens), bound_of(shown.kv_len)};
  const Plan plan = device.plan(spec_, with_largest_own_tensors(problem, tensors), {.largest = largest});
  const auto entry = std::make_shared<const Entry>(Entry{std::move(problem), plan});
  const std::scoped_lock lock(mutex_);
  entries_[key] = entry;
  return {entry, &entry->plan};
}

}  // namespace attnjit::python
