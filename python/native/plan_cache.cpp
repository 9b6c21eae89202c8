#include "python/native/plan_cache.h"

#include <algorithm>
#include <bit>
#include <iterator>
#include <tuple>
#include <utility>

#include <fmt/ranges.h>
#include <nanobind/nanobind.h>

#include "runtime/device_state.h"
#include "support/arithmetic.h"
#include "support/errors.h"

namespace attnjit::python {
namespace {

std::int64_t bound_of(std::int64_t size) {
  if (size <= 0) return size;
  return std::min<std::int64_t>(static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(size))), int32_max);
}

/// Dims that no spec's own axes can object to, and every tensor that a call may have, `page_offsets` included.
Signature any_signature() {
  constexpr int large = 1024;
  return {.geometry = {large, large, large, large, large, large, large, large, large},
          .flat_page_table = true,
          .merge_rank = Dims::max_rank};
}

/// What the extents that share a plan have in common. Axes are matched from the end, since the ranks of `outs` and
/// `page_table` vary.
std::int64_t bucket_of(const Operand& operand, std::size_t from_end, std::int64_t extent) {
  if (from_end > operand.axes.size()) return bound_of(extent);
  const Axis& axis = operand.axes[operand.axes.size() - from_end];
  if (axis.rule == Axis::Rule::fixed) return extent;
  // Offsets have an entry more than the batch, and it is the batch that a plan bounds.
  return bound_of(axis.rule == Axis::Rule::symbol ? extent - axis.extent : extent);
}

bool is_fixed(const Operand& operand, std::size_t from_end) {
  return from_end <= operand.axes.size() && operand.axes[operand.axes.size() - from_end].rule == Axis::Rule::fixed;
}

auto in_order(const Sizes& sizes) { return std::tuple(sizes.query_tokens, sizes.batch, sizes.kv_len); }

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
    const std::string gradient = gradient_name(declared.name);
    if (problem.modes().pass == Pass::backward && tensors.find(gradient) != nullptr)
      tensors.set(gradient, {nullptr, view.dtype, view.shape});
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
  const auto& dims = spec_.definition()->dims;
  if (!dims.contains("pe_dim") || dims.at("pe_dim").value.is(0)) signature.geometry.pe_dim = 0;
  operands_ = list_operands(*spec_.definition(), signature);
  std::vector<std::string> possible;
  for (const Operand& operand : operands_) {
    if (operand.use != Operand::Use::output) continue;
    possible.push_back(operand.name);
    if (!operand.optional) outputs_.push_back(operand.name);
  }
  if (!outputs) {
    if (spec_.definition()->modes.pass == Pass::weights) outputs_.emplace_back("weights");
    for (const Operand& operand : operands_) {
      if (operand.gradient_of >= 0 && !operands_[static_cast<std::size_t>(operand.gradient_of)].optional)
        outputs_.push_back(operand.name);
    }
    return;
  }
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
  std::vector<KernelChoice> all;
  for (const auto& [key, entry] : entries_) std::ranges::copy(entry.plan.choices(), std::back_inserter(all));
  for (const auto& [key, ahead] : ahead_) {
    if (ahead.state == Ahead::State::current) std::ranges::copy(ahead.entry.plan.choices(), std::back_inserter(all));
  }
  return all;
}

std::string PlanCache::key_of(const Device& device, const Tensors& tensors, Key kind) const {
  const std::size_t alignment = device.state()->backend->target().row_alignment;
  std::string key;
  key.reserve(64 * tensors.size());
  append_bytes(key, reinterpret_cast<std::uintptr_t>(device.state().get()));  // Its plans keep it alive.
  for (const auto& [name, view] : tensors) {
    const auto operand = std::ranges::find(operands_, name, &Operand::name);
    if (operand == operands_.end()) return {};  // Planning will refuse it.
    append_bytes(key, operand - operands_.begin());
    append_bytes(key, view.dtype);
    append_bytes(key, operand->has_rows() ? stride_class_of(view, alignment) : StrideClass::general);
    append_bytes(key, view.shape.size());
    for (std::size_t from_end = view.shape.size(); const std::int64_t extent : view.shape) {
      if (kind == Key::with_sizes || is_fixed(*operand, from_end))
        append_bytes(key, bucket_of(*operand, from_end, extent));
      --from_end;
    }
  }
  return key;
}

Sizes PlanCache::add_outputs(const Problem& problem, Tensors& tensors) const {
  const Binding binding(problem, tensors, Binding::Outputs::may_be_absent);
  const Sizes sizes = binding.sizes();
  for (const std::string& name : outputs_) {
    if (tensors.find(name) != nullptr) continue;
    const Operand& output = problem.operand(name);
    if (!problem.can_give(output)) reject("'{}' is asked for, but its tensor is missing", name);
    if (problem.modes().pass == Pass::weights && binding.symbols[Symbol::keys] == Symbols::unknown &&
        problem.modes().kv_layout == Layout::ring && problem.has("kv_lens"))
      reject("a ring's keys are counted beyond its capacity, so pass '{}' itself, with room for max(kv_lens)", name);
    tensors.set(name, {nullptr, output.dtype, binding.shape_for(output)});
  }
  return sizes;
}

bool PlanCache::accepts(const Entry& entry, Tensors& tensors) const {
  Tensors whole = tensors;
  add_outputs(entry.problem, whole);
  if (!entry.plan.accepts(whole)) return false;
  tensors = std::move(whole);
  return true;
}

const Plan* PlanCache::find_for_own_sizes(const Device& device, Tensors& tensors) const {
  const auto [first, last] = entries_.equal_range(key_of(device, tensors));
  for (auto found = first; found != last; ++found) {
    if (accepts(found->second, tensors)) return &found->second.plan;
  }
  return nullptr;
}

PlanCache::Ahead* PlanCache::find_ahead(const Device& device, const Tensors& tensors, Ahead::State state) {
  Ahead* best = nullptr;
  const auto [first, last] = ahead_.equal_range(key_of(device, tensors, Key::without_sizes));
  for (auto found = first; found != last; ++found) {
    Ahead& ahead = found->second;
    const bool is_smaller = best == nullptr || in_order(ahead.options.largest) < in_order(best->options.largest);
    if (Tensors copy = tensors; ahead.state == state && is_smaller && accepts(ahead.entry, copy)) best = &ahead;
  }
  return best;
}

const Plan* PlanCache::find(const Device& device, Tensors& tensors) {
  if (const Plan* own = find_for_own_sizes(device, tensors)) return own;
  const Ahead* ahead = find_ahead(device, tensors, Ahead::State::current);
  if (ahead == nullptr) return nullptr;
  add_outputs(ahead->entry.problem, tensors);
  return &ahead->entry.plan;
}

PlanCache::Entry PlanCache::make_entry(const Device& device, const Tensors& tensors, const PlanOptions& options) const {
  Problem problem(spec_.definition(), tensors, device.state()->backend->target().row_alignment);
  Tensors whole = tensors;
  add_outputs(problem, whole);
  const Tensors grown = with_largest_own_tensors(problem, whole);
  const nanobind::gil_scoped_release unlocked;
  return {std::move(problem), device.plan(spec_, grown, options)};
}

Sizes PlanCache::sizes_of(const Device& device, Tensors tensors) const {
  return add_outputs(Problem(spec_.definition(), tensors, device.state()->backend->target().row_alignment), tensors);
}

const Plan& PlanCache::create(const Device& device, Tensors& tensors, const Params& params) {
  if (Ahead* stale = find_ahead(device, tensors, Ahead::State::stale)) {
    plan_ahead(device, stale->tensors, stale->options.largest, stale->options.params);
    stale->state = Ahead::State::replaced;
    if (const Plan* renewed = find(device, tensors)) return *renewed;
  }
  return create_for_own_sizes(device, tensors, params);
}

const Plan& PlanCache::create_for_own_sizes(const Device& device, Tensors& tensors, const Params& params) {
  const Sizes shown = sizes_of(device, tensors);
  const Sizes largest{bound_of(shown.batch), bound_of(shown.query_tokens), bound_of(shown.kv_len)};
  Entry made = make_entry(device, tensors, {.largest = largest, .params = params});
  if (const Plan* earlier = find_for_own_sizes(device, tensors)) return *earlier;  // Another thread's.
  const Entry& entry = entries_.emplace(key_of(device, tensors), std::move(made))->second;
  add_outputs(entry.problem, tensors);
  return entry.plan;
}

void PlanCache::plan_ahead(const Device& device, const Tensors& tensors, const Sizes& largest, const Params& params) {
  const Sizes shown = sizes_of(device, tensors);
  const auto bound = [](std::string_view name, std::int64_t given, std::int64_t own) {
    if (given != 0 && given < own) reject("max_{} is {}, but the arguments have {}", name, given, own);
    return std::max(given, own);
  };
  const PlanOptions options{
      .largest = {bound("batch", largest.batch, shown.batch), bound("q_len", largest.query_tokens, shown.query_tokens),
                  bound("kv_len", largest.kv_len, shown.kv_len)},
      .params = params};
  const std::string key = key_of(device, tensors, Key::without_sizes);
  const auto [first, last] = ahead_.equal_range(key);
  const auto is_same = [&](const auto& other) {
    const Ahead& ahead = other.second;
    Tensors copy = tensors;
    return ahead.state == Ahead::State::current && in_order(ahead.options.largest) == in_order(options.largest) &&
           accepts(ahead.entry, copy);
  };
  if (std::none_of(first, last, is_same))
    ahead_.emplace(key, Ahead{make_entry(device, tensors, options), tensors, options});
}

void PlanCache::renew() {
  retired_.merge(entries_);  // Which leaves each where it is in memory.
  for (auto& [key, ahead] : ahead_) {
    if (ahead.state == Ahead::State::current) ahead.state = Ahead::State::stale;
  }
}

void PlanCache::keep_for_ever() {
  if (!std::exchange(is_kept_, true)) nanobind::find(this).inc_ref();
}

}  // namespace attnjit::python
