#pragma once

#include "generator/expr/graph.h"

// Arithmetic on `Expr`, for code that builds expressions. A number takes the type of the other side.

namespace attnjit {

inline Expr apply(Op op, Expr x) { return x.graph().apply(op, {x}); }
inline Expr apply(Op op, Expr x, Expr y) { return x.graph().apply(op, {x, y}); }
inline Expr apply(Op op, Expr x, double y) { return apply(op, x, x.like(y)); }

Expr operator+(Expr x, auto y) { return apply(Op::add, x, y); }
Expr operator-(Expr x, auto y) { return apply(Op::sub, x, y); }
Expr operator*(Expr x, auto y) { return apply(Op::mul, x, y); }
Expr operator/(Expr x, auto y) { return apply(x->type == Type::real ? Op::div : Op::floor_div, x, y); }
Expr operator%(Expr x, auto y) { return apply(Op::mod, x, y); }
Expr operator&(Expr x, auto y) { return apply(Op::bit_and, x, y); }
Expr operator|(Expr x, auto y) { return apply(Op::bit_or, x, y); }
Expr operator^(Expr x, auto y) { return apply(Op::bit_xor, x, y); }
Expr operator<(Expr x, auto y) { return apply(Op::lt, x, y); }
Expr operator<=(Expr x, auto y) { return apply(Op::le, x, y); }
inline Expr operator>(Expr x, double y) { return x.like(y) < x; }
inline Expr operator>=(Expr x, double y) { return x.like(y) <= x; }
inline Expr operator~(Expr x) { return apply(Op::bit_not, x); }
inline Expr operator-(Expr x) { return x->type == Type::real ? x * -1 : x.like(0) - x; }

Expr equal(Expr x, auto y) { return apply(Op::eq, x, y); }
Expr min(Expr x, auto y) { return apply(Op::min, x, y); }
Expr max(Expr x, auto y) { return apply(Op::max, x, y); }
Expr clamp(Expr x, auto lo, auto hi) { return min(max(x, lo), hi); }
inline Expr select(Expr condition, Expr x, Expr y) { return x.graph().apply(Op::select, {condition, x, y}); }

/// Widens `x` to `type`, if it is narrower.
inline Expr promote(Expr x, Type type) {
  if (x->type >= type) return x;
  if (x->type == Type::integer) return apply(Op::to_float, x);
  return select(x, x.graph().constant(type, 1), x.graph().constant(type, 0));
}

}  // namespace attnjit
