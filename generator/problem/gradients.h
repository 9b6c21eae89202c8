#pragma once

#include <vector>

#include "generator/expr/differentiate.h"
#include "generator/problem/hooks.h"

namespace attnjit {

/// The hooks of the backward pass, derived from the forward ones. In each gradient, the variable `grad` is that of the
/// hook that was differentiated.
struct GradientHooks {
  GradientHooks(const Problem& problem, const Hooks& hooks);
  /// For a back end that has its own form of `score`.
  GradientHooks(const Problem& problem, const Hooks& hooks, Expr scaled_score);

  /// Those of all three hooks.
  std::vector<Adjoint> of_tensors() const;

  Expr score;         ///< With `scale` inside it: here `s` is the plain product of a query and a key.
  Expr grad_product;  ///< The gradient of that `s`.
  /// For each hook, its loads of the tensors whose gradients are asked for.
  std::vector<Adjoint> of_score, of_sink, of_out_scale;
};

/// Which sums the wanted gradients need. P is the weights, dP their gradient, and dS that of Q·Kᵀ.
struct Needs {
  Needs(const Problem& problem, const GradientHooks& gradients);

  bool any_pairs() const { return grad_weights || grad_v || out; }

  bool grad_q;        ///< dS·K.
  bool grad_k;        ///< dSᵀ·Q.
  bool grad_v;        ///< Pᵀ·dO.
  bool grad_weights;  ///< dO·Vᵀ.
  /// P·V again, for the gradient of `out_scale`: where that is zero, `out` cannot be divided by it.
  bool out;
};

}  // namespace attnjit
