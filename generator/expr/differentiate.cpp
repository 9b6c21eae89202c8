#include "generator/expr/differentiate.h"

#include <numbers>
#include <ranges>
#include <unordered_map>

#include "generator/expr/operators.h"

namespace attnjit {
namespace {

/// A gradient that counts only where `live` holds. Zeroing it at the branch would not do: a later 0 * inf is NaN.
struct Flow {
  Expr gradient;
  Expr live;

  Expr value() const { return select(live, gradient, gradient.like(0)); }
  Flow operator+(const Flow& other) const {
    return {live == other.live ? gradient + other.gradient : value() + other.value(), live | other.live};
  }
};

/// What flows from `node` into its argument `arg`, or nothing.
std::optional<Flow> chain_rule(Expr node, std::size_t arg, const Flow& flow) {
  using std::numbers::ln2;
  const Expr g = flow.gradient;
  const Expr x = node->args.front();
  const Expr y = node->args.back();
  const bool is_x = arg == 0;
  const auto always = [&](Expr gradient) { return Flow{gradient, flow.live}; };
  const auto where = [&](Expr condition, Expr gradient) { return Flow{gradient, flow.live & condition}; };
  switch (node->op) {
    case Op::add:
      return flow;
    case Op::sub:
      return always(is_x ? g : -g);
    case Op::mul:
      return always(g * (is_x ? y : x));
    case Op::div:
      return always(is_x ? g / y : -g * node / y);
    case Op::pow:
      return is_x ? where(~equal(y, 0), g * y * apply(Op::pow, x, y - 1))
                  : where(~equal(node, 0), g * node * apply(Op::log, x));
    case Op::min:
    case Op::max:
      return where(is_x ? equal(node, x) : ~equal(node, x), g);
    case Op::abs:
      return where(~equal(x, 0), select(x < 0, -g, g));
    case Op::select:
      return where(arg == 1 ? x : ~x, g);
    // In the tail of a sigmoid the exponential overflows, and its gradient has underflowed.
    case Op::exp:
      return where(~equal(g, 0), g * node);
    case Op::exp2:
      return where(~equal(g, 0), g * node * ln2);
    case Op::log:
      return always(g / x);
    case Op::log2:
      return always(g / (x * ln2));
    case Op::log1p:
      return always(g / (x + 1));
    case Op::erf:
      return always(g * (2 * std::numbers::inv_sqrtpi) * apply(Op::exp, -(x * x)));
    case Op::sqrt:
      return always(g / (node * 2));
    case Op::tanh:
      return always(g * (node.like(1) - node * node));
    case Op::sin:
      return always(g * apply(Op::cos, x));
    case Op::cos:
      return always(-g * apply(Op::sin, x));
    default:
      return std::nullopt;  // `floor` and `ceil`.
  }
}

}  // namespace

std::vector<Adjoint> differentiate(Expr root, Expr seed) {
  const std::vector<Expr> order = schedule({root}, [](Expr node) { return node->type != Type::real; });
  std::unordered_map<Expr, Flow> flows = {{root, {seed, root.graph().boolean(true)}}};
  std::vector<Adjoint> adjoints;
  for (const Expr node : std::views::reverse(order)) {
    if (!flows.contains(node)) continue;
    const Flow flow = flows.at(node);
    if (node->op == Op::variable || node->op == Op::load) adjoints.push_back({node, flow.value()});
    for (std::size_t i = 0; i < node->args.size(); ++i) {
      const Expr arg = node->args[i];
      if (arg->type != Type::real || arg.constant()) continue;
      const std::optional<Flow> part = chain_rule(node, i, flow);
      if (!part) continue;
      const auto [sum, is_first] = flows.emplace(arg, *part);
      if (!is_first) sum->second = sum->second + *part;
    }
  }
  return adjoints;
}

}  // namespace attnjit
