#pragma once

#include <vector>

#include "generator/gpu/backward/items.h"

namespace attnjit::gpu {

/// The gradients of the spec's own tensors. Each load of one is a term, which blocks that own queries add to the
/// `TensorSums`: see templates/gpu/backward/scatter.h.
class TensorGradients {
 public:
  /// Adds the steps that clear the sums. `tile` is that of the steps that scatter.
  TensorGradients(const Platform& platform, Context& context, const GradientHooks& gradients, int tile);

  /// Those of a step that scatters.
  const Items& items() const { return items_; }
  /// `of_pairs` are added for each walked tile, and `of_rows` once, with `d` as their column.
  void add_terms(Source& source, const std::vector<Adjoint>& of_pairs, const std::vector<Adjoint>& of_rows) const;
  void finish() const;

 private:
  using Gradient = TensorSums::Gradient;

  const Gradient& gradient_of(Expr load) const;
  std::string spell_offset(Source& source, ExprPrinter& printer, Expr load) const;
  std::string spell_sums(Source& source, Expr load) const;
  void add_total_step(const Gradient& gradient, const Size& copies, const Size& runs) const;

  const Platform& platform_;
  Context& context_;
  bool is_ordered_;  ///< Otherwise blocks add atomically, and the bits vary.
  TensorSums sums_;
  Items items_;
};

}  // namespace attnjit::gpu
