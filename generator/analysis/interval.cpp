#include "generator/analysis/interval.h"

#include "generator/expr/operators.h"
#include "support/arithmetic.h"

namespace attnjit {
namespace {

Interval anything_like(const Interval& x) { return Interval::everything(x.lo.graph(), x.lo->type); }
Expr is_single(const Interval& x) { return equal(x.lo, x.hi); }

/// For an operation that is monotone in each argument.
Interval corners(Op op, const Interval& x, const Interval& y) {
  const Expr a = apply(op, x.lo, y.lo);
  const Expr b = apply(op, x.lo, y.hi);
  const Expr c = apply(op, x.hi, y.lo);
  const Expr d = apply(op, x.hi, y.hi);
  return Interval::between(min(min(a, b), min(c, d)), max(max(a, b), max(c, d)));
}

Interval magnitude(const Interval& x) { return {max(max(x.lo, -x.hi), 0), max(x.hi, -x.lo), x.nan}; }

Interval compare(Op op, const Interval& x, const Interval& y) {
  const Expr ordered = ~(x.nan | y.nan);
  if (op == Op::eq)
    return Interval::between(ordered & (x.hi <= y.lo) & (y.hi <= x.lo), (x.lo <= y.hi) & (y.lo <= x.hi));
  return Interval::between(ordered & apply(op, x.hi, y.lo), apply(op, x.lo, y.hi));
}

Interval bound_boolean(Op op, const Interval& x, const Interval& y) {
  if (op == Op::bit_not) return Interval::between(~x.hi, ~x.lo);
  if (op == Op::bit_xor) return Interval::between((x.lo & ~y.hi) | (~x.hi & y.lo), (x.hi & ~y.lo) | (~x.lo & y.hi));
  return Interval::between(apply(op, x.lo, y.lo), apply(op, x.hi, y.hi));
}

Interval integer_sum(Op op, const Interval& x, const Interval& y) {
  Expr wraps = x.lo.like(0);  // In its sign bit.
  const auto end = [&](Expr a, Expr b) {
    const Expr result = apply(op, a, b);
    wraps = wraps | ((a ^ result) & (op == Op::add ? b ^ result : a ^ b));
    return result;
  };
  const Expr lo = end(x.lo, op == Op::add ? y.lo : y.hi);
  const Expr hi = end(x.hi, op == Op::add ? y.hi : y.lo);
  return Interval::between(lo, hi).when(wraps >= 0, anything_like(x));
}

Interval integer_product(const Interval& x, const Interval& y) {
  const auto largest = [](const Interval& side) {
    return max(-promote(side.lo, Type::real), promote(side.hi, Type::real));
  };
  constexpr double safely_below_int32_max = 2.147e9;
  return corners(Op::mul, x, y).when(largest(x) * largest(y) < safely_below_int32_max, anything_like(x));
}

/// Bounds that hold where the arguments are not single values.
Interval integer_spread(Op op, const Interval& x, const Interval& y) {
  const Interval anything = anything_like(x);
  const Expr zero = x.lo.like(0);
  switch (op) {
    case Op::mod: {
      const Interval one_period = Interval::between(x.lo % y.lo, x.hi % y.lo);
      const Interval periodic =
          one_period.when(is_single(y) & equal(x.lo / y.lo, x.hi / y.lo), Interval::between(zero, y.hi - 1));
      return periodic.when(y.lo > 0, anything);
    }
    case Op::bit_and: {
      const Expr limit = min(select(x.lo >= 0, x.hi, anything.hi), select(y.lo >= 0, y.hi, anything.hi));
      return Interval::between(zero, limit).when((x.lo >= 0) | (y.lo >= 0), anything);
    }
    case Op::shl:
      return integer_product(x, Interval::point(apply(Op::shl, x.lo.like(1), y.lo))).when(is_single(y), anything);
    case Op::shr:
      return corners(op, x, y).when(is_single(y), Interval::between(min(x.lo, 0), max(x.hi, 0)));
    default:
      return anything;
  }
}

/// `ones` and `maybe_ones`. Without more to go on, the bits above the highest in which the ends differ are known.
std::pair<Expr, Expr> known_bits(const Interval& x) {
  if (x.ones) return {x.ones, x.maybe_ones};
  if (x.lo == x.hi) return {x.lo, x.lo};
  Expr unknown = x.lo ^ x.hi;
  for (int shift = 1; shift < 32; shift *= 2) unknown = unknown | apply(Op::shr, unknown, shift);
  return {x.lo & ~unknown, x.lo | unknown};
}

/// Following single bits keeps what a range would lose, as when a Morton code is taken apart.
Interval with_known_bits(Op op, const Interval& x, const Interval& y, const Interval& range) {
  if ((op == Op::shl || op == Op::shr) && y.lo != y.hi) return range;
  const auto [x_ones, x_maybe] = known_bits(x);
  const auto [y_ones, y_maybe] = known_bits(y);
  Expr ones = apply(op, x_ones, y_ones);
  Expr maybe_ones = apply(op, x_maybe, y_maybe);
  if (op == Op::bit_xor) {
    const Expr unknown = (x_ones ^ x_maybe) | (y_ones ^ y_maybe);
    maybe_ones = ones | unknown;
    ones = ones & ~unknown;
  }
  const Interval both = Interval::between(max(range.lo, ones), min(range.hi, maybe_ones));
  const Interval result = op == Op::shr ? range : both.when((ones ^ maybe_ones) >= 0, range);
  return {result.lo, result.hi, result.nan, ones, maybe_ones};
}

Interval bound_integer(Op op, const Interval& x, const Interval& y) {
  switch (op) {
    case Op::add:
    case Op::sub:
      return integer_sum(op, x, y);
    case Op::mul:
      return integer_product(x, y);
    case Op::floor_div:
      return corners(op, x, y).when((y.lo > 0) | (y.hi < -1), anything_like(x));
    case Op::abs:
      return magnitude(x).when(x.lo > int32_min, anything_like(x));
    case Op::bit_not:
      return Interval::between(~x.hi, ~x.lo);
    case Op::min:
    case Op::max:
    case Op::to_float: {
      const auto at = [&](Expr a, Expr b) { return op == Op::to_float ? apply(op, a) : apply(op, a, b); };
      return Interval::between(at(x.lo, y.lo), at(x.hi, y.hi));
    }
    case Op::mod:
      return Interval::point(x.lo % y.lo).when(is_single(x) & is_single(y), integer_spread(op, x, y));
    default:
      return with_known_bits(op, x, y, integer_spread(op, x, y));
  }
}

/// `min` and `max` ignore a NaN, so a bound that came out NaN becomes infinite.
Interval settled(Expr lo, Expr hi, Expr nan) { return {max(lo, -infinity), min(hi, infinity), nan}; }

Expr is_unbounded(const Interval& x) { return (x.lo <= -infinity) | (x.hi >= infinity); }

/// Leaves room for functions that are neither correctly rounded nor monotone.
Interval approximately(Expr lo, Expr hi, Expr nan) {
  const auto slack = [](Expr end) { return apply(Op::abs, end) * 2e-3 + 1e-5; };
  return settled(lo - slack(lo), hi + slack(hi), nan);
}

Interval real_arithmetic(Op op, const Interval& x, const Interval& y) {
  const Expr nan = x.nan | y.nan;
  const auto meet = [](Expr highest, Expr lowest) { return (highest >= infinity) & (lowest <= -infinity); };
  if (op == Op::add) return settled(x.lo + y.lo, x.hi + y.hi, nan | meet(x.hi, y.lo) | meet(y.hi, x.lo));
  if (op == Op::sub) return settled(x.lo - y.hi, x.hi - y.lo, nan | meet(x.hi, -y.hi) | meet(-y.lo, x.lo));
  const auto may_vanish = [](const Interval& factor) { return (factor.lo <= 0) & (factor.hi >= 0); };
  const Expr undefined = op == Op::mul ? (is_unbounded(x) & may_vanish(y)) | (is_unbounded(y) & may_vanish(x))
                                       : is_unbounded(x) & is_unbounded(y);
  const Interval extremes = corners(op, x, y);
  const Interval result = settled(extremes.lo, extremes.hi, nan | undefined);
  return op == Op::mul ? result : result.when((y.lo > 0) | (y.hi < 0), anything_like(x));
}

Interval bound_real(Op op, const Interval& x, const Interval& y) {
  switch (op) {
    case Op::add:
    case Op::sub:
    case Op::mul:
    case Op::div:
      return real_arithmetic(op, x, y);
    case Op::min:
    case Op::max: {
      // Where one side is NaN, the result is the other.
      const Interval both = Interval::between(apply(op, x.lo, y.lo), apply(op, x.hi, y.hi));
      const Interval result = both.hull(y.when(x.nan, both)).hull(x.when(y.nan, both));
      return {result.lo, result.hi, x.nan & y.nan};
    }
    case Op::abs:
      return magnitude(x);
    case Op::floor:
    case Op::ceil:
      return {apply(op, x.lo), apply(op, x.hi), x.nan};
    case Op::to_int: {
      const Interval numbers = Interval::between(apply(op, x.lo), apply(op, x.hi));
      return numbers.hull(Interval::point(numbers.lo.like(0))).when(x.nan, numbers);
    }
    case Op::exp:
    case Op::exp2:
    case Op::tanh:
    case Op::erf:
      return approximately(apply(op, x.lo), apply(op, x.hi), x.nan);
    case Op::log:
    case Op::log2:
    case Op::sqrt:
      return approximately(apply(op, max(x.lo, 0)), apply(op, x.hi), x.nan | (x.lo < 0));
    case Op::log1p:
      return approximately(apply(op, max(x.lo, -1)), apply(op, x.hi), x.nan | (x.lo < -1));
    case Op::sin:
    case Op::cos:
      return approximately(x.lo.like(-1), x.lo.like(1), x.nan | is_unbounded(x));
    default:
      return anything_like(x);
  }
}

}  // namespace

Interval Interval::between(Expr lo, Expr hi) { return {lo, hi, lo.graph().boolean(false)}; }

Interval Interval::point(Expr value) {
  return value->type == Type::real ? settled(value, value, ~equal(value, value)) : between(value, value);
}

Interval Interval::everything(Graph& graph, Type type) {
  if (type == Type::boolean) return between(graph.boolean(false), graph.boolean(true));
  if (type == Type::integer) return between(graph.integer(int32_min), graph.integer(int32_max));
  return {graph.real(-infinity), graph.real(infinity), graph.boolean(true)};
}

Interval Interval::when(Expr condition, const Interval& otherwise) const {
  return {select(condition, lo, otherwise.lo), select(condition, hi, otherwise.hi),
          select(condition, nan, otherwise.nan)};
}

Interval Interval::hull(const Interval& other) const {
  if (lo->type == Type::boolean) return between(lo & other.lo, hi | other.hi);
  return {min(lo, other.lo), max(hi, other.hi), nan | other.nan};
}

Interval bound(Op op, const std::vector<Interval>& args) {
  const Interval& x = args.front();
  const Interval& y = args.back();
  if (op == Op::select) return args[1].when(x.lo, args[1].hull(y).when(x.hi, y));
  if (op == Op::eq || op == Op::lt || op == Op::le) return compare(op, x, y);
  if (x.lo->type == Type::boolean) return bound_boolean(op, x, y);
  return x.lo->type == Type::integer ? bound_integer(op, x, y) : bound_real(op, x, y);
}

Interval bound(Expr root, Uses varying, Bounds& bounds, const LoadBounder& bound_load) {
  const auto bounds_of = [&](Expr node) { return node.depends_on(varying) ? bounds.at(node) : Interval::point(node); };
  for (const Expr node :
       schedule({root}, [&](Expr node) { return !node.depends_on(varying) || bounds.contains(node); })) {
    std::vector<Interval> args;
    args.reserve(node->args.size());
    for (const Expr arg : node->args) args.push_back(bounds_of(arg));
    bounds.emplace(node, node->op == Op::load ? bound_load(node, args) : bound(node->op, args));
  }
  return bounds_of(root);
}

}  // namespace attnjit
