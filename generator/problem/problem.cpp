#include "generator/problem/problem.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "generator/language/settings.h"
#include "support/arithmetic.h"
#include "support/errors.h"
#include "support/text.h"

namespace attnjit {
namespace {

[[noreturn]] void reject_dtype(const Operand& operand, DType given) {
  static const std::map<std::string_view, std::string_view> settings = {{"q", "dtype"},
                                                                        {"k", "kv_dtype or k_dtype"},
                                                                        {"v", "kv_dtype or v_dtype"},
                                                                        {"out", "out_dtype"},
                                                                        {"weights", "out_dtype"}};
  std::vector<std::string_view> names;
  for (const DType dtype : operand.accepted) {
    if (std::ranges::count(names, name_of(dtype)) == 0) names.push_back(name_of(dtype));
  }
  const auto setting = settings.find(operand.name);
  reject("the tensor '{}' must be {}, but is {}{}", operand.name, fmt::join(names, " or "), name_of(given),
         setting == settings.end() ? "" : fmt::format(" (the spec's {} decides)", setting->second));
}

/// A misspelt name explains a missing tensor better than the reverse, so it is looked for first.
void check_spelling(const Definition& definition, const Tensors& tensors) {
  for (const auto& [name, view] : tensors) {
    const std::string lower = lowercase(name);
    if (lower == name || !is_tensor_of(definition.modes.kind, lower) || tensors.find(lower) != nullptr) continue;
    if (std::ranges::count(definition.tensors, name, &TensorDeclaration::name) == 0) {
      reject("the spec has no use for a tensor '{}'; did you mean '{}'?", name, lower);
    }
  }
}

int row_length(const Geometry& geometry, const ComputedScale& scale) {
  return scale.cache == "k" ? geometry.head_dim : geometry.value_dim;
}

}  // namespace

Problem::Problem(std::shared_ptr<const Definition> spec, const Signature& signature)
    : Signature(signature),
      definition(std::move(spec)),
      operands(list_operands(*definition, signature)),
      reads_param(definition->params.size()),
      scales(computed_scales(*definition)) {
  for (const Expr node : schedule(active_formulas(*definition))) {
    if (node->op == Op::param) reads_param[static_cast<std::size_t>(node->index)] = true;
  }
  for (const ComputedScale& scale : scales) {
    if (group_of(scale) < 1) reject("{}_scale divides 'd' by {}, which makes no groups", scale.cache, group_of(scale));
    operands[static_cast<std::size_t>(scale.entry->index)].use = Operand::Use::updated;
  }
}

Problem::Problem(const std::shared_ptr<const Definition>& spec, const Tensors& tensors, std::size_t alignment)
    : Problem(spec, (check_spelling(*spec, tensors), infer_signature(*spec, tensors))) {
  row_alignment = alignment;
  for (const auto& entry : tensors) {
    if (index_of(entry.first) < 0) reject_unknown_tensor(*this, entry.first);
  }
  for (Operand& operand : operands) {
    const TensorView* view = tensors.find(operand.name);
    operand.present = view != nullptr || !operand.optional;
    if (operand.gradient_of >= 0) {
      const Operand& input = this->operand(operand.gradient_of);
      if (operand.present && !input.present) reject("'{}' is asked for, but '{}' is missing", operand.name, input.name);
      operand.accepted = {input.dtype};
    }
    operand.dtype = view != nullptr ? view->dtype : operand.accepted.front();
    if (!operand.present) continue;
    if (view == nullptr && operand.use != Operand::Use::output) reject("the tensor '{}' is missing", operand.name);
    if (std::ranges::count(operand.accepted, operand.dtype) == 0) reject_dtype(operand, operand.dtype);
    if (!operand.has_rows()) continue;
    const TensorView row_major{nullptr, operand.dtype, {2, operand.axes.back().extent}};
    operand.stride_class = stride_class_of(view != nullptr ? *view : row_major, alignment);
  }
}

int Problem::index_of(std::string_view name) const {
  const auto found = std::ranges::find(operands, name, &Operand::name);
  return found == operands.end() || name.empty() ? -1 : static_cast<int>(found - operands.begin());
}

const ComputedScale* Problem::computed_scale(std::string_view cache) const {
  const auto found = std::ranges::find(scales, cache, &ComputedScale::cache);
  return found == scales.end() ? nullptr : &*found;
}

int Problem::group_of(const ComputedScale& scale) const {
  const Expr index = scale.group_index();
  if (!index) return row_length(geometry, scale);
  return index.is(Var::d) ? 1 : std::min(geometry.evaluate(index->args[1]), row_length(geometry, scale));
}

std::int64_t Problem::extent_needed(const ComputedScale& scale, std::size_t axis, std::int64_t slots) const {
  const Expr index = scale.entry->args[axis];
  if (index.is(Var::slot)) return slots;
  if (index.is(Var::kv_h)) return geometry.kv_heads;
  return index.constant() ? static_cast<std::int64_t>(index->value) + 1
                          : ceil_div(row_length(geometry, scale), group_of(scale));
}

StrideClass stride_class_of(const TensorView& view, std::size_t alignment) {
  const std::size_t rank = view.shape.size();
  if (rank == 0 || (view.shape[rank - 1] > 1 && view.stride(rank - 1) != 1)) return StrideClass::general;
  std::uint64_t offsets = reinterpret_cast<std::uintptr_t>(view.data) + view.byte_offset;
  for (std::size_t axis = 0; axis + 1 < rank; ++axis) {
    if (view.shape[axis] > 1) offsets |= static_cast<std::uint64_t>(view.stride(axis)) * size_of(view.dtype);
  }
  return offsets % alignment == 0 ? StrideClass::aligned : StrideClass::general;
}

void reject_unknown_tensor(const Problem& problem, std::string_view name) {
  std::vector<std::string> names;
  for (const Operand& operand : problem.operands) {
    if (!operand.name.empty()) names.push_back(operand.name);
  }
  const std::string hint = is_tensor_of(problem.modes().kind, name) ? "" : suggestion(name, names);
  reject("the spec has no use for a tensor '{}'{}", name,
         hint.empty() ? fmt::format("; its tensors are {}", fmt::join(names, ", ")) : hint);
}

}  // namespace attnjit
