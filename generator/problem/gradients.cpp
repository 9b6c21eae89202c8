#include "generator/problem/gradients.h"

#include "generator/expr/operators.h"

namespace attnjit {

GradientHooks::GradientHooks(const Problem& problem, const Hooks& hooks)
    : GradientHooks(problem, hooks, hooks.graph->import(hooks.score, [&](Expr node, const auto&) {
        return node.is(Var::s) ? node * hooks.scale : Expr();
      })) {}

GradientHooks::GradientHooks(const Problem& problem, const Hooks& hooks, Expr scaled_score)
    : score(scaled_score), grad_product(hooks.graph->real(0)) {
  const Expr grad = hooks.graph->variable(Var::grad);
  const auto derive = [&](Expr hook, Expr seed, std::vector<Adjoint>& loads) {
    for (const Adjoint& adjoint : differentiate(hook, seed)) {
      if (adjoint.leaf.is(Var::s)) {
        grad_product = adjoint.value;
      } else if (problem.has(gradient_name(problem.operand(adjoint.leaf->index).name))) {
        loads.push_back(adjoint);
      }
    }
  };
  derive(score, grad, of_score);
  if (hooks.sink) derive(hooks.sink, grad, of_sink);
  derive(hooks.own_out_scale, grad * hooks.kept_scale, of_out_scale);
}

std::vector<Adjoint> GradientHooks::of_tensors() const {
  std::vector<Adjoint> all;
  for (const auto* loads : {&of_score, &of_sink, &of_out_scale}) all.insert(all.end(), loads->begin(), loads->end());
  return all;
}

Needs::Needs(const Problem& problem, const GradientHooks& gradients)
    : grad_q(problem.has("grad_q") || problem.has("grad_q_pe")),
      grad_k(problem.has("grad_k") || problem.has("grad_k_pe")),
      grad_v(problem.has(problem.modes().value_is_key ? "grad_k" : "grad_v")),
      grad_weights(grad_q || grad_k || !gradients.of_score.empty()),
      out(!gradients.of_out_scale.empty()) {}

}  // namespace attnjit
