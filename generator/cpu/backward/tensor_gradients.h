#pragma once

#include <map>
#include <vector>

#include "generator/cpu/scope.h"
#include "generator/kernel/tensor_sums.h"

namespace attnjit::cpu {

/// The CPU's steps around the `TensorSums`, and a strand's way to them.
class TensorGradients {
 public:
  /// Where one strand adds to one gradient.
  struct Sums {
    Pointer first;
    std::vector<Value> strides;
  };
  using StrandSums = std::map<int, Sums>;  ///< By tensor.

  TensorGradients(const Context& context, const GradientHooks& gradients);

  const TensorSums& sums() const { return sums_; }

  /// Reserves the copies, and adds the steps that clear them.
  void begin(Context& context, const PerStrandAxis<Size>& strands, const Size& most_strands);
  StrandSums sums_of(Kernel& kernel, const PerStrandAxis<Value>& strand) const;
  void finish(Context& context) const;

 private:
  using Gradient = TensorSums::Gradient;

  static void add_total_step(Context& context, const Gradient& gradient, const Size& copies, const Size& runs);

  TensorSums sums_;
};

/// Adds gradients, in any number of lanes, to the elements that a load reads.
class Scatter {
 public:
  Scatter(Kernel& kernel, const TensorGradients::StrandSums& sums);

  /// The index of a load along one axis, within its tensor.
  Value index(const Scope& scope, Expr load, std::size_t axis) const;
  /// In elements.
  Value offset(Expr load, std::size_t axis, const Value& index) const;
  void add(Expr load, const Value& offset, const Value& gradient) const;
  /// `scope` binds `grad`. Lanes add nothing unless `counts` holds.
  void add(const std::vector<Adjoint>& adjoints, const Scope& scope, const Value& counts) const;

 private:
  Kernel& kernel_;
  const TensorGradients::StrandSums& sums_;
  Pointer offsets_, values_;  ///< Of one vector.
};

/// Sums one load's gradient in a register for as long as successive keys read the same elements, as they do with a
/// slope, a bucket or a clamped distance.
class GradientRun {
 public:
  /// `first` is the scope of the first key.
  GradientRun(Kernel& kernel, const Scatter& scatter, const Adjoint& adjoint, const Scope& first);

  void add(const Scope& pair, const Value& counts);
  void flush();

 private:
  Kernel& kernel_;
  const Scatter& scatter_;
  Adjoint adjoint_;
  Value fixed_offset_;                       ///< Along the axes whose index is the same for every key.
  std::map<std::size_t, Variable> indices_;  ///< Along the others.
  Variable sum_;
};

}  // namespace attnjit::cpu
