#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "generator/problem/binding.h"

namespace attnjit {

/// A 64-bit expression of a launch's shapes, evaluated on the host: a grid, a stride, an offset into the workspace.
class Size {
 public:
  // NOLINTBEGIN(google-explicit-constructor): numbers and symbols stand for themselves in arithmetic.
  Size(std::int64_t constant = 0) : terms_{{Kind::constant, constant}} {}
  Size(Symbol symbol) : terms_{{Kind::symbol, static_cast<std::int64_t>(symbol)}} {}
  // NOLINTEND(google-explicit-constructor)
  static Size extent(int operand, int axis);
  /// In elements, and zero where the extent is one, so that such an axis broadcasts.
  static Size stride(int operand, int axis);

  friend Size operator+(const Size& x, const Size& y) { return combine(Kind::add, x, y); }
  friend Size operator*(const Size& x, const Size& y) { return combine(Kind::mul, x, y); }
  /// Rounds down, and gives zero for a zero divisor.
  friend Size operator/(const Size& x, const Size& y) { return combine(Kind::div, x, y); }
  friend Size min(const Size& x, const Size& y) { return combine(Kind::min, x, y); }
  friend Size max(const Size& x, const Size& y) { return combine(Kind::max, x, y); }
  friend Size ceil_div(const Size& x, const Size& y) { return (x + y + -1) / y; }
  /// 1 or 0.
  friend Size less(const Size& x, const Size& y) { return combine(Kind::less, x, y); }

  /// `condition` is 1 or 0.
  friend Size select(const Size& condition, const Size& x, const Size& y) {
    return condition * x + less(condition, 1) * y;
  }

  std::int64_t evaluate(const Binding& binding) const;
  /// In function notation, for a launch description: `mul(batch, extent(q, 1))`.
  std::string describe(const Problem& problem) const;
  bool operator==(const Size&) const = default;

 private:
  enum class Kind : std::uint8_t { constant, symbol, extent, stride, add, mul, div, min, max, less };
  struct Term {
    Kind kind;
    std::int64_t value = 0;
    std::size_t axis = 0;
    bool operator==(const Term&) const = default;
  };

  static Size combine(Kind kind, const Size& x, const Size& y);
  static std::int64_t compute(Kind kind, std::int64_t x, std::int64_t y);
  std::int64_t evaluate(const Binding& binding, std::size_t& next) const;
  std::string describe(const Problem& problem, std::size_t& next) const;

  std::vector<Term> terms_;  ///< In prefix order.
};

}  // namespace attnjit
