#include "tuner/data/shape.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "generator/language/checker.h"
#include "support/arithmetic.h"
#include "support/errors.h"
#include "support/text.h"

namespace attnjit {
namespace {

/// The kinds without queries cannot tell some dims from their tensors, and a tuning's key must not hold those.
Signature as_tensors_show(const Definition& definition, const Signature& signature) {
  const Kind kind = definition.modes.kind;
  if (kind == Kind::attention || kind == Kind::indexer) return signature;
  const Geometry& geometry = signature.geometry;
  KnownDims shown = {{"head_dim", geometry.head_dim}};
  if (kind != Kind::append) return make_signature(definition, signature.dtype, shown, {{"heads", 1}});
  shown.emplace("kv_heads", geometry.kv_heads);
  if (!definition.modes.value_is_key) shown.emplace("value_dim", geometry.value_dim);
  if (geometry.page_size > 0) shown.emplace("page_size", geometry.page_size);
  return make_signature(definition, signature.dtype, shown);
}

}  // namespace

Shape Shape::parse(std::string_view text) {
  const std::vector<std::string> names = {"batch",    "q_len",    "kv_len",    "heads",
                                          "kv_heads", "head_dim", "value_dim", "page_size"};
  Shape shape;
  for (const auto& [name, value] : parse_integer_list(text)) {
    if (std::ranges::count(names, name) == 0)
      reject("a shape has no '{}', only {}{}", name, fmt::join(names, ", "), suggestion(name, names));
    if (const std::string objection = dim_objection(name, value); !objection.empty()) reject("{}", objection);
    shape.dims.emplace(name, value);
  }
  const auto take = [&](const char* name) {
    const auto entry = shape.dims.extract(name);
    return entry ? std::optional(entry.mapped()) : std::nullopt;
  };
  const auto q_len = take("q_len");
  shape.batch = take("batch").value_or(shape.batch);
  shape.kv_len = take("kv_len").value_or(q_len.value_or(shape.kv_len));
  shape.q_len = q_len.value_or(shape.kv_len);
  return shape;
}

std::string Shape::text() const {
  std::string result = fmt::format("batch={},q_len={},kv_len={}", batch, q_len, kv_len);
  for (const auto& [name, value] : dims) result += fmt::format(",{}={}", name, value);
  return result;
}

Spec with_dims(const Spec& spec, const KnownDims& dims) {
  const Definition& definition = *spec.definition();
  Overrides overrides = definition.overrides;
  for (const auto& [name, value] : dims) {
    if (definition.dims.contains(name)) overrides.emplace(name, std::to_string(value));
  }
  return overrides == definition.overrides ? spec
                                           : Spec::parse(definition.sources.front().text, overrides, spec.name());
}

Problem make_problem(const Spec& spec, const Shape& shape, Lengths lengths, std::size_t alignment) {
  const auto definition = with_dims(spec, shape.dims).definition();
  KnownDims fallback = {{"head_dim", 128}, {"page_size", 16}};
  const auto stated = [&](const char* name) { return shape.dims.contains(name) || definition->dims.contains(name); };
  if (!stated("heads") && !stated("kv_heads")) fallback.insert({{"heads", usual_heads}, {"kv_heads", 8}});
  const Signature signature =
      make_signature(*definition, definition->modes.dtype.value_or(Format::bf16), shape.dims, fallback);
  Problem problem(definition, as_tensors_show(*definition, signature));
  problem.row_alignment = alignment;
  const Modes& modes = problem.modes();
  const bool uneven = lengths == Lengths::uneven;
  for (Operand& operand : problem.operands) {
    const bool wanted = problem.usually_gives(operand) || (operand.name == "grad_lse" && uneven) ||
                        (operand.name == "q_lens" && uneven && modes.q_layout == Layout::dense) ||
                        (operand.name == "kv_lens" &&
                         (modes.kv_layout == Layout::ring || (uneven && modes.kv_layout == Layout::dense)));
    operand.present = wanted || !operand.optional;
    operand.dtype = operand.accepted.front();
    if (operand.has_rows())
      operand.stride_class = stride_class_of({nullptr, operand.dtype, {2, operand.axes.back().extent}}, alignment);
  }
  return problem;
}

Shape small_shape(const Problem& problem, const Shape& shape) {
  // The reference sums the gradient of a tensor, or a key's total, over every pair.
  const bool sums_pairs = problem.modes().pass != Pass::forward;
  return {3, std::min<std::int64_t>(shape.q_len, sums_pairs ? 37 : 101),
          std::min<std::int64_t>(shape.kv_len, sums_pairs ? 75 : 333), shape.dims};
}

Sizes sizes_of(const Problem& problem, const Shape& shape) {
  const Modes& modes = problem.modes();
  const auto all_if = [&](bool flat, std::int64_t length) { return flat ? length * shape.batch : length; };
  const std::int64_t keys =
      all_if(modes.kv_layout == Layout::ragged, round_up(shape.kv_len, std::max(problem.geometry.page_size, 1)));
  if (problem.has_queries()) return {shape.batch, all_if(modes.q_layout == Layout::ragged, shape.q_len), keys};
  if (modes.kind == Kind::merge) return {};
  if (modes.kind == Kind::compressor) return {shape.batch, shape.q_len, 0};
  const bool by_sequence = modes.kv_layout == Layout::dense || modes.kv_layout == Layout::ring;
  return {by_sequence ? shape.batch : 0, shape.batch * shape.q_len, modes.kv_layout == Layout::paged ? 0 : keys};
}

}  // namespace attnjit
