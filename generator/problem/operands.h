#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "generator/problem/signature.h"

namespace attnjit {

/// A size that may differ from one launch to the next.
enum class Symbol : std::uint8_t {
  batch,
  q_tokens,   ///< The token axis of `q`, `x` or `k_new`.
  kv_tokens,  ///< The token axis of a cache that is not paged.
  pages,
  table,  ///< The last axis of `page_table`.
  list,   ///< The last axis of `indices`, or the first of `outs`.
  // A program serves the sequences whose share of `q` has from `least_span` to `most_span` tokens. If it is
  // batch-invariant, padding does not count.
  least_span,
  most_span,
  round,        ///< Of a step that runs several times.
  keys,         ///< The last axis of `weights` and `key_totals`.
  first_inner,  ///< This and the next five are the middle axes of `outs`.
};

class Symbols {
 public:
  static constexpr std::int64_t unknown = -1;

  Symbols() { values_.fill(unknown); }
  std::int64_t& operator[](Symbol symbol) { return values_[static_cast<std::size_t>(symbol)]; }
  std::int64_t operator[](Symbol symbol) const { return values_[static_cast<std::size_t>(symbol)]; }

 private:
  std::array<std::int64_t, static_cast<std::size_t>(Symbol::first_inner) + Dims::max_rank - 2> values_{};
};

struct Axis {
  enum class Role : std::uint8_t { other, outer, token, head, element };
  enum class Rule : std::uint8_t { fixed, symbol, covers_queries, covers_keys, any };

  std::string_view label;
  Rule rule = Rule::any;
  Role role = Role::other;
  std::int64_t extent = 0;  ///< If fixed. Otherwise what is added to the symbol.
  Symbol symbol{};
  std::int64_t divisor = 1;  ///< Of the symbol.
  bool may_be_one = false;
};

enum class StrideClass : std::uint8_t {
  aligned,  ///< The last axis is contiguous, and every row starts at a multiple of the device's alignment.
  general,
};

/// One tensor that a spec takes or gives.
struct Operand {
  enum class Use : std::uint8_t { input, output, updated };

  std::string name;
  std::vector<DType> accepted;  ///< The first is what made-up inputs use.
  std::vector<Axis> axes;
  Use use = Use::input;
  bool optional = false;
  bool on_request = false;  ///< It can slow a kernel, so "every output" leaves it out.
  int gradient_of = -1;     ///< Of a gradient: the operand whose type and shape it has.
  // Of the tensor that was planned for:
  bool present = false;
  DType dtype{};
  StrideClass stride_class = StrideClass::general;

  /// -1 if there is none.
  int axis_of(Axis::Role role) const;
  /// Whether kernels may depend on its stride class.
  bool has_rows() const { return axis_of(Axis::Role::element) >= 0; }
};

inline std::string gradient_name(std::string_view tensor) { return "grad_" + std::string(tensor); }

/// The spec's own tensors come first, so that a `load` names an operand.
std::vector<Operand> list_operands(const Definition& definition, const Signature& signature);

/// The formulas that the spec's kind evaluates.
std::vector<Expr> active_formulas(const Definition& definition);

}  // namespace attnjit
