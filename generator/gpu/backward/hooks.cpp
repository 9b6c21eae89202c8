#include "generator/gpu/backward/hooks.h"

#include <cmath>
#include <ranges>

#include "generator/expr/operators.h"
#include "generator/gpu/hooks.h"

namespace attnjit::gpu {
namespace {

using enum Var;

/// Follows the factors and conditions that lead from `gradient` to `grad`, and takes the constants out into `factor`.
Expr without_constants(Expr gradient, double& factor) {
  std::vector<Expr> others;
  while (gradient.depends_on(uses(grad))) {
    const bool is_gated = gradient->op == Op::select && gradient->args[2].is(0);
    if (gradient->op != Op::mul && !is_gated) break;
    const std::size_t inner = is_gated || gradient->args[1].depends_on(uses(grad)) ? 1 : 0;
    const Expr other = gradient->args[1 - inner];
    if (const double joint = factor * other.constant().value_or(0); std::isnormal(static_cast<float>(joint))) {
      factor = joint;
    } else {
      others.push_back(other);
    }
    gradient = gradient->args[inner];
  }
  for (const Expr other : std::views::reverse(others))
    gradient = other->type == Type::boolean ? select(other, gradient, gradient.like(0)) : gradient * other;
  return gradient;
}

}  // namespace

PairGradients::PairGradients(const Problem& problem, const Hooks& forward)
    : logit(problem, forward, forward.score), hooks(problem, forward, logit.core * logit.factor.value_or(1)) {
  grad_core = without_constants(hooks.grad_product, factor);
}

void add_pair_hooks(Source& source, Side side, const PairGradients& gradients) {
  const Hooks& hooks = source.context().hooks;
  const bool owns_keys = side == Side::keys;
  const Var index = owns_keys ? k_idx : q_idx;
  const Record sequence = sequence_record(hooks);
  Record owned{"Owned", "owned", {{std::string(name_of(index)), hooks.graph->variable(index)}}};
  owned.add_terms(owned_terms(owns_keys ? Along::queries : Along::keys,
                              {gradients.hooks.score, gradients.grad_core, hooks.mask, hooks.kept}));
  source.add_record(owned, {{&sequence}, {h, index}});
  const auto of_pair = [&](std::vector<Var> others) {
    others.insert(others.begin(), {h, owns_keys ? q_idx : k_idx});
    return Parameters{{&sequence, &owned}, std::move(others)};
  };
  source.add_hook("score", of_pair({s}), gradients.hooks.score);
  source.add_hook("grad_core", of_pair({s, grad}), gradients.grad_core);
  source.add_hook("mask", of_pair({}), hooks.mask);
  source.add_hook("kept", of_pair({}), hooks.kept);
  add_tile_classes(source, source.context().mask.all_visible);
}

}  // namespace attnjit::gpu
