#pragma once

#include "generator/gpu/backward/sweep.h"
#include "generator/gpu/logit.h"
#include "generator/gpu/source.h"

namespace attnjit::gpu {

/// The score of a pair and its derivative, with as few multiplications as can be.
struct PairGradients {
  PairGradients(const Problem& problem, const Hooks& forward);

  Logit logit;
  GradientHooks hooks;
  /// `hooks.grad_product` is this times `factor`, which is left to the sums of dQ and dK.
  Expr grad_core;
  double factor = 1;
};

/// The record `Owned`, of what depends on an owned row alone, and `score`, `grad_core`, `mask` and `kept`. These take
/// `(sequence, owned, h, index)`, where the index is the walked row's `q_idx` or `k_idx`.
void add_pair_hooks(Source& source, Side side, const PairGradients& gradients);

}  // namespace attnjit::gpu
