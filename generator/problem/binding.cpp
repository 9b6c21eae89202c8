#include "generator/problem/binding.h"

#include <algorithm>
#include <cmath>

#include <fmt/ranges.h>

#include "support/arithmetic.h"
#include "support/errors.h"
#include "support/text.h"
#include "support/views.h"

namespace attnjit {
namespace {

using Rule = Axis::Rule;

std::int64_t expected_extent(const Axis& axis, const Symbols& symbols) {
  if (axis.rule == Rule::fixed) return axis.extent;
  if (axis.rule != Rule::symbol || symbols[axis.symbol] == Symbols::unknown) return Symbols::unknown;
  return symbols[axis.symbol] / axis.divisor + axis.extent;
}

}  // namespace

Binding::Binding(const Problem& problem, const Tensors& tensors, Outputs outputs) : problem_(&problem) {
  views_.resize(problem.operands.size());
  for (const auto& [name, view] : tensors) {
    const int index = problem.index_of(name);
    if (index < 0) reject_unknown_tensor(problem, name);
    if (!problem.operand(index).present) reject("the plan was made without the tensor '{}'", name);
    views_[static_cast<std::size_t>(index)] = &view;
  }
  // The spec's own tensors go last: the others define the sizes that those are checked against.
  const std::size_t declared = problem.definition->tensors.size();
  for (std::size_t step = 0; step < views_.size(); ++step) {
    const std::size_t index = (step + declared) % views_.size();
    const Operand& operand = problem.operands[index];
    if (views_[index] != nullptr) {
      check_view(operand, *views_[index]);
      check_shape(operand, *views_[index]);
    } else if (operand.present && (outputs == Outputs::required || operand.use != Operand::Use::output)) {
      reject("the tensor '{}' is missing", operand.name);
    }
  }
  for (const ComputedScale& scale : problem.scales) check_room(scale);
}

/// A read would clamp its indices, but a write that did so would replace another row's scale.
void Binding::check_room(const ComputedScale& scale) const {
  const Dims& shape = view(scale.entry->index)->shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t needed = problem_->extent_needed(scale, axis, count_slots(*problem_, symbols));
    if (shape[axis] >= needed) continue;
    reject("the tensor '{}' takes the scales of '{}', so its axis {} needs {} entries, but has {}",
           problem_->operand(scale.entry->index).name, scale.cache, axis, needed, shape[axis]);
  }
}

void Binding::check_view(const Operand& operand, const TensorView& view) const {
  if (view.dtype != operand.dtype) {
    reject("the tensor '{}' is {}, but the plan was made for {}", operand.name, name_of(view.dtype),
           name_of(operand.dtype));
  }
  if (!view.strides.empty() && view.strides.size() != view.shape.size()) {
    reject("the tensor '{}' has {} axes but {} strides", operand.name, view.shape.size(), view.strides.size());
  }
  for (const std::int64_t extent : view.shape) {
    if (extent < 0 || extent > int32_max)
      reject("the tensor '{}' has an axis of {}; each must be from 0 to 2^31 - 1", operand.name, extent);
  }
  if (operand.stride_class == StrideClass::aligned &&
      stride_class_of(view, problem_->row_alignment) != StrideClass::aligned && !has_no_elements(view.shape)) {
    reject("the plan was made for a tensor '{}' with contiguous rows aligned to {} bytes; plan again for these strides",
           operand.name, problem_->row_alignment);
  }
}

void Binding::check_shape(const Operand& operand, const TensorView& view) {
  if (operand.gradient_of >= 0) {
    const TensorView* input = this->view(operand.gradient_of);
    if (input == nullptr || std::ranges::equal(view.shape, input->shape)) return;
    reject("the tensor '{}' must have the shape of '{}', [{}], but has [{}]", operand.name,
           problem_->operand(operand.gradient_of).name, fmt::join(input->shape, ", "), fmt::join(view.shape, ", "));
  }
  bool matches = view.shape.size() == operand.axes.size();
  for (std::size_t axis = 0; matches && axis < operand.axes.size(); ++axis)
    matches = fits(operand.axes[axis], view.shape[axis]);
  if (matches) return;
  std::vector<std::string> wanted;
  for (const Axis& axis : operand.axes) {
    const std::int64_t extent = expected_extent(axis, symbols);
    std::string text(axis.label);
    if (extent != Symbols::unknown) text += fmt::format("{}{}", text.empty() ? "" : " = ", extent);
    if (least_extent(axis.rule) > 0) text += fmt::format(" >= {}", least_extent(axis.rule));
    wanted.push_back(axis.may_be_one && axis.rule != Rule::any ? text + " or 1" : text);
  }
  reject("the tensor '{}' must have the shape [{}], but has [{}]", operand.name, fmt::join(wanted, ", "),
         fmt::join(view.shape, ", "));
}

bool Binding::fits(const Axis& axis, std::int64_t extent) {
  if (axis.may_be_one && extent == 1) return true;
  if (axis.rule != Rule::fixed && axis.rule != Rule::symbol) return extent >= least_extent(axis.rule);
  if (axis.rule == Rule::symbol && symbols[axis.symbol] == Symbols::unknown) {
    if (extent < axis.extent) return false;
    symbols[axis.symbol] = extent - axis.extent;
  }
  return extent == expected_extent(axis, symbols);
}

/// A length counts only where no tensor on the device can shorten it.
std::int64_t Binding::least_extent(Axis::Rule rule) const {
  const Modes& modes = problem_->modes();
  if (!problem_->has_queries()) return 0;
  if (rule == Rule::covers_queries && modes.q_layout == Layout::dense && !problem_->has("q_lens"))
    return symbols[Symbol::q_tokens];
  if (rule == Rule::covers_keys && modes.kv_layout != Layout::ragged && !problem_->has("kv_lens"))
    return symbols[Symbol::kv_tokens];
  return 0;
}

void check_params(const Definition& definition, const Params& params) {
  for (const auto& [name, value] : params) {
    const auto param = std::ranges::find(definition.params, name, &ParamDeclaration::name);
    if (param == definition.params.end()) {
      std::vector<std::string> names;
      names.reserve(definition.params.size());
      for (const ParamDeclaration& declared : definition.params) names.push_back(declared.name);
      reject("the spec has no param '{}'{}", name, suggestion(name, names));
    }
    if (param->type == Type::integer && !(value == std::trunc(value) && value >= int32_min && value <= int32_max))
      reject("the param '{}' must be a 32-bit int, but is {}", name, value);
  }
}

void Binding::bind_params(const Params& params) {
  check_params(*problem_->definition, params);
  const std::vector<ParamDeclaration>& declared = problem_->definition->params;
  params_.resize(declared.size());
  for (std::size_t index = 0; index < declared.size(); ++index) {
    const ParamDeclaration& param = declared[index];
    const auto given = params.find(param.name);
    if (given == params.end() && !param.default_value && problem_->reads_param[index]) {
      reject("the param '{}' has no default, and was not given", param.name);
    }
    params_[index] = given != params.end() ? given->second : param.default_value.value_or(0);
  }
}

const TensorView* Binding::view(std::string_view name) const {
  const int index = problem_->index_of(name);
  return index < 0 ? nullptr : view(index);
}

Dims Binding::shape_for(const Operand& output) const {
  if (output.gradient_of >= 0) return view(output.gradient_of)->shape;
  Symbols settled = symbols;
  settled[Symbol::keys] = output_keys();
  return shape_of(output, settled);
}

std::int64_t Binding::output_keys() const {
  return symbols[Symbol::keys] == Symbols::unknown ? sizes().kv_len : symbols[Symbol::keys];
}

Sizes Binding::sizes() const {
  const bool paged = problem_->modes().kv_layout == Layout::paged;
  const std::int64_t keys = paged ? symbols[Symbol::table] * problem_->geometry.page_size : symbols[Symbol::kv_tokens];
  const auto known = [](std::int64_t size) { return std::clamp<std::int64_t>(size, 0, int32_max); };
  return {known(symbols[Symbol::batch]), known(symbols[Symbol::q_tokens]), known(keys)};
}

std::int64_t count_slots(const Problem& problem, const Symbols& symbols) {
  const Layout layout = problem.modes().kv_layout;
  if (layout == Layout::paged) return symbols[Symbol::pages] * problem.geometry.page_size;
  return symbols[Symbol::kv_tokens] * (layout == Layout::ragged ? 1 : symbols[Symbol::batch]);
}

Dims shape_of(const Operand& operand, const Symbols& symbols) {
  Dims shape;
  for (const Axis& axis : operand.axes) shape.push_back(expected_extent(axis, symbols));
  return shape;
}

}  // namespace attnjit
