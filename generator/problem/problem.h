#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "generator/language/scales.h"
#include "generator/problem/operands.h"

namespace attnjit {

/// A spec with its types, dims and tensors settled: all that a kernel is generated from, but for its config.
struct Problem : Signature {
  /// No operand is present yet.
  Problem(std::shared_ptr<const Definition> spec, const Signature& signature);
  /// Checks the tensors' names and types. Absent outputs are taken to be row-major. `alignment` is in bytes.
  Problem(const std::shared_ptr<const Definition>& spec, const Tensors& tensors, std::size_t alignment);

  const Modes& modes() const { return definition->modes; }
  /// -1 if the spec has no such tensor.
  int index_of(std::string_view name) const;
  const Operand& operand(int index) const { return operands[static_cast<std::size_t>(index)]; }
  const Operand& operand(std::string_view name) const { return operands.at(static_cast<std::size_t>(index_of(name))); }
  bool has(std::string_view name) const { return index_of(name) >= 0 && operand(name).present; }
  /// Whether it is an output that was asked for, and not a tensor of the spec's own.
  bool gives(std::string_view name) const { return has(name) && operand(name).use == Operand::Use::output; }
  /// Whether the caller could ask for this output: a gradient needs its tensor.
  bool can_give(const Operand& output) const {
    return output.use == Operand::Use::output && (output.gradient_of < 0 || operand(output.gradient_of).present);
  }
  /// Whether it is among "every output", which the command line writes and the tuner times.
  bool usually_gives(const Operand& output) const { return can_give(output) && !output.on_request; }
  /// Whether `compute = e4m3` applies, and lets a back end round the queries and the weights to that type.
  bool may_compute_in_e4m3() const {
    return modes().compute_e4m3 && k_format == Format::e4m3 && modes().kind == Kind::attention &&
           modes().pass == Pass::forward;
  }
  /// Whether it scores queries against keys, as attention and an indexer do. The other kinds go row by row.
  bool has_queries() const { return modes().kind == Kind::attention || modes().kind == Kind::indexer; }
  /// Null unless `append` computes the scales of this cache.
  const ComputedScale* computed_scale(std::string_view cache) const;
  /// How many consecutive elements of a row share one of these scales. The last group may be shorter.
  int group_of(const ComputedScale& scale) const;
  /// The extent that an axis of the scales' tensor needs, beside a cache of `slots` rows.
  std::int64_t extent_needed(const ComputedScale& scale, std::size_t axis, std::int64_t slots) const;

  std::shared_ptr<const Definition> definition;
  std::vector<Operand> operands;
  std::vector<bool> reads_param;
  std::vector<ComputedScale> scales;
  std::size_t row_alignment = 1;
};

StrideClass stride_class_of(const TensorView& view, std::size_t alignment);

[[noreturn]] void reject_unknown_tensor(const Problem& problem, std::string_view name);

}  // namespace attnjit
