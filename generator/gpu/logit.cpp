#include "generator/gpu/logit.h"

#include <cmath>

#include "generator/expr/operators.h"

namespace attnjit::gpu {
namespace {

struct Scaled {
  Expr rest;
  double factor;
};

Scaled split_factor(Expr expr) {
  if (expr->op == Op::mul) {
    if (const auto left = expr->args[0].constant()) return {expr->args[1], *left};
    if (const auto right = expr->args[1].constant()) return {expr->args[0], *right};
  }
  return {expr, 1};
}

/// `(x * a) * b` as `x * (a * b)`. Scores tolerate the different rounding.
Expr join_factors(Expr product) {
  const Scaled outer = split_factor(product);
  const Scaled inner = split_factor(outer.rest);
  const double factor = outer.factor * inner.factor;
  return std::isnormal(static_cast<float>(factor)) ? inner.rest * factor : product;
}

}  // namespace

Logit::Logit(const Problem& problem, const Hooks& hooks, Expr score, Expr key_factor) {
  Graph& graph = *hooks.graph;
  core = graph.import(score, [&](Expr node, const std::vector<Expr>& args) {
    if (node.is(Var::s)) return (key_factor ? node * key_factor : node) * hooks.scale;
    return node->op == Op::mul && node.depends_on(uses(Var::s)) ? join_factors(args[0] * args[1]) : Expr();
  });
  // Only where the logit is modest: Metal's skeletons leave such a one unbounded.
  const Scaled scaled = split_factor(core);
  const double most = scaled.rest.is(Var::s) ? 16 : scaled.rest->op == Op::tanh ? 1024 : 0;
  if (problem.modes().normalize == Normalize::softmax && 0 < scaled.factor && scaled.factor <= most) {
    core = scaled.rest;
    factor = scaled.factor;
  }
}

}  // namespace attnjit::gpu
