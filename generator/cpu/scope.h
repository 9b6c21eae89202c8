#pragma once

#include <unordered_map>
#include <vector>

#include "generator/cpu/kernel.h"

namespace attnjit::cpu {

/// Expands hooks inline. A result is a vector if it depends on a variable that is bound to one, and else a scalar.
class Scope {
 public:
  explicit Scope(Kernel& kernel) : kernel_(&kernel) {}

  Scope with(Var var, const Value& value) const;
  void bind(Expr expr, const Value& value) { values_.insert_or_assign(expr, value); }
  /// Computes `exprs` here, for all later uses of this scope and its copies.
  void hoist(const std::vector<Expr>& exprs);

  Value operator()(Expr expr) const;
  /// `expr` at the `lanes` values of `d` from `first`, which is a multiple of the vector width, and of `lanes` if they
  /// are more.
  Value elements(Expr expr, const Value& first, int lanes) const;
  /// Of the element that the hook `load` reads.
  Pointer address(Expr load) const;
  /// An int as an i64.
  Value index(Expr expr) const { return (*this)(expr).to(Scalar::i64); }

 private:
  Kernel* kernel_;
  std::unordered_map<Expr, Value> values_;
};

Scalar scalar_of(Type type);

/// Converts an element of a tensor to the language's `type`.
Value to_language(const Value& stored, DType dtype, Type type);

}  // namespace attnjit::cpu
