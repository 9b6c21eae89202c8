#include "generator/expr/expansion.h"

#include <initializer_list>
#include <ranges>

#include "generator/expr/operators.h"

namespace attnjit {
namespace {

/// The highest power comes first.
Expr polynomial(Expr x, std::initializer_list<double> coefficients) {
  Expr sum = x.like(*coefficients.begin());
  for (const double coefficient : coefficients | std::views::drop(1)) sum = sum * x + coefficient;
  return sum;
}

/// Near 0 it is 2 atanh(x / (2 + x)). Correcting `log(1 + x)` instead would not outlast a compiler that reassociates.
Expr log1p(Expr x) {
  const Expr z = x / (x + 2);
  const Expr series = z * polynomial(z * z, {2.0 / 9, 2.0 / 7, 2.0 / 5, 2.0 / 3, 2});
  return select(apply(Op::abs, x) < 1.0 / 3, series, apply(Op::log, x + 1));
}

/// A minimax fit of atanh(erf(x)), within 1.4e-7 of erf, relatively. Beyond 4, erf rounds to 1.
Expr erf(Expr x) {
  return apply(Op::tanh, x * polynomial(min(x * x, 16), {1.41852297e-07, -5.66847621e-06, 8.76373306e-05,
                                                         -6.19784638e-04, -1.91830812e-04, 0.102769054, 1.12837923}));
}

}  // namespace

Expr expansion(Expr node) {
  if (node->op == Op::log1p) return log1p(node->args[0]);
  return node->op == Op::erf ? erf(node->args[0]) : Expr();
}

}  // namespace attnjit
