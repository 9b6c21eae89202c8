#pragma once

#include <optional>

#include "generator/problem/hooks.h"

namespace attnjit::gpu {

/// `scale` and `score` as one function of a query's product with a key, with as few multiplications as can be.
struct Logit {
  /// Any `key_factor` multiplies the product first.
  Logit(const Problem& problem, const Hooks& hooks, Expr score, Expr key_factor = {});

  Expr core;  ///< Here `s` is the bare product.
  /// If there is one, the logit is `core` times this positive number, which a softmax applies for free: as it subtracts
  /// the maximum.
  std::optional<double> factor;
};

}  // namespace attnjit::gpu
