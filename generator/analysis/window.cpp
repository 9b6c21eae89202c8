// Each comparison of the mask is solved for `k_idx`, as if ints never wrapped. Interval arithmetic, which knows that
// they do, then confirms at launch that it hides all keys before that solution.

#include "generator/analysis/window.h"

#include <algorithm>
#include <map>

#include "generator/analysis/interval.h"
#include "generator/expr/operators.h"
#include "support/arithmetic.h"

namespace attnjit {
namespace {

constexpr Uses pair_variables = row_variables | uses(Var::k_idx);
constexpr std::size_t largest_solved = 1000;
constexpr int most_listed_heads = 128;

bool is_uniform(Expr expr) { return !expr.depends_on(pair_variables); }
bool has_key(Expr expr) { return expr.depends_on(uses(Var::k_idx)); }

/// What a comparison demands of an expression, ends included. A null end is open.
struct Limits {
  Expr lo, hi;
};

Expr if_closed(Expr end, const auto& change) { return end ? change(end) : Expr(); }

class WindowSolver {
 public:
  WindowSolver(const Problem& problem, const Hooks& hooks)
      : hooks_(&hooks), graph_(hooks.graph.get()), heads_(problem.geometry.heads) {}

  /// A key before which `test` is `wanted` in no row, or null.
  Expr first_key(Expr test, bool wanted) {
    const std::pair subject(test->id, wanted);
    if (!solved_.contains(subject)) solved_.emplace(subject, solve_logic(test, wanted));
    return solved_.at(subject);
  }

  bool found_window() const { return found_window_; }

 private:
  Expr solve_logic(Expr test, bool wanted) {
    if (!has_key(test)) return select(may_be(wanted, test, zero()), zero(), hooks_->kv_len);
    const std::vector<Expr>& args = test->args;
    switch (test->op) {
      case Op::bit_not:
        return first_key(args[0], !wanted);
      case Op::select:
        return first_key((args[0] & args[1]) | (~args[0] & args[2]), wanted);
      case Op::bit_and:
      case Op::bit_or: {
        const Expr x = first_key(args[0], wanted);
        const Expr y = first_key(args[1], wanted);
        const bool needs_both = (test->op == Op::bit_and) == wanted;
        if (x && y) return needs_both ? max(x, y) : min(x, y);
        return !needs_both ? Expr() : x ? x : y;
      }
      case Op::eq:
      case Op::lt:
      case Op::le: {
        const Expr solution = solve_comparison(test, wanted);
        if (!solution || solution.constant().value_or(1) <= 0) return {};
        found_window_ = true;
        const Expr first = clamp(solution, 0, hooks_->kv_len);
        return select(may_be(wanted, test, max(first - 1, 0)), zero(), first);
      }
      default:
        return {};
    }
  }

  Expr solve_comparison(Expr test, bool wanted) const {
    const bool key_on_left = has_key(test->args[0]);
    Expr side = test->args[key_on_left ? 0 : 1];
    const Expr other = test->args[key_on_left ? 1 : 0];
    if (side->op == Op::to_float) side = side->args[0];
    if (has_key(other) || side->type != Type::integer || (test->op == Op::eq && !wanted)) return {};
    const Interval limit = bounds(other, zero());
    const auto whole = [](Op rounding, Expr end) {
      return end->type == Type::real ? apply(Op::to_int, apply(rounding, end)) : end;
    };
    const Limits loose{whole(Op::ceil, limit.lo), whole(Op::floor, limit.hi)};
    if (test->op == Op::eq) return solve(side, loose);
    const bool is_strict = (test->op == Op::lt) == wanted;
    const Limits limits = is_strict ? Limits{whole(Op::floor, limit.lo) + 1, whole(Op::ceil, limit.hi) - 1} : loose;
    return solve(side, key_on_left == wanted ? Limits{{}, limits.hi} : Limits{limits.lo, {}});
  }

  /// The least `k_idx` that can keep `expr` within `limits`, or null.
  Expr solve(Expr expr, Limits limits) const {
    while (!expr.is(Var::k_idx)) {
      if (expr->op == Op::load || std::ranges::count_if(expr->args, has_key) != 1) return {};
      const bool key_on_left = has_key(expr->args.front());
      limits = undo(expr->op, key_on_left, key_on_left ? expr->args.back() : expr->args.front(), limits);
      if (!limits.lo && !limits.hi) return {};
      expr = key_on_left ? expr->args.front() : expr->args.back();
    }
    return limits.lo;
  }

  /// From limits on the result of `op` to limits on its argument that holds the key. Open if `op` cannot be undone.
  Limits undo(Op op, bool key_on_left, Expr other, const Limits& result) const {
    if (op == Op::abs) return {if_closed(result.hi, [](Expr hi) { return -hi; }), result.hi};
    if (other->type != Type::integer) return {};
    const Interval y = bounds(other, zero());
    const auto limits = [&](const auto& least, const auto& most) {
      return Limits{if_closed(result.lo, least), if_closed(result.hi, most)};
    };
    if (op == Op::add) return limits([&](Expr lo) { return lo - y.hi; }, [&](Expr hi) { return hi - y.lo; });
    if (op == Op::sub && key_on_left)
      return limits([&](Expr lo) { return lo + y.lo; }, [&](Expr hi) { return hi + y.hi; });
    if (op == Op::sub) {
      const auto [most, least] = limits([&](Expr lo) { return y.hi - lo; }, [&](Expr hi) { return y.lo - hi; });
      return {least, most};
    }
    if (!is_uniform(other) || other.constant().value_or(1) <= 0) return {};
    if (op == Op::mul)
      return limits([&](Expr lo) { return (lo - 1) / other + 1; }, [&](Expr hi) { return hi / other; });
    if (!key_on_left || (op != Op::floor_div && op != Op::shr)) return {};
    const Expr divisor = op == Op::shr ? apply(Op::shl, other.like(1), other) : other;
    return limits([&](Expr lo) { return lo * divisor; }, [&](Expr hi) { return (hi + 1) * divisor - 1; });
  }

  Expr may_be(bool wanted, Expr test, Expr last_key) const {
    const Interval truth = bounds(test, last_key);
    return wanted ? truth.hi : ~truth.lo;
  }

  /// Over all rows of the sequence, and its keys up to `last_key`.
  Interval bounds(Expr root, Expr last_key) const {
    Bounds known = {{graph_->variable(Var::h), Interval::between(zero(), graph_->integer(heads_ - 1))},
                    {graph_->variable(Var::q_idx), Interval::between(zero(), max(hooks_->q_len - 1, 0))},
                    {graph_->variable(Var::k_idx), Interval::between(zero(), last_key)}};
    return bound(root, pair_variables, known, [&](Expr load, const auto&) { return bound_load(load); });
  }

  /// A table of windows by head is short enough to read whole.
  Interval bound_load(Expr load) const {
    if (load.depends_on(uses(Var::q_idx, Var::k_idx)) || heads_ > most_listed_heads)
      return Interval::everything(*graph_, load->type);
    const auto of_head = [&](int head) {
      return Interval::point(graph_->import(
          load, [&](Expr node, const std::vector<Expr>&) { return node.is(Var::h) ? node.like(head) : Expr(); }));
    };
    Interval all = of_head(0);
    for (int head = 1; head < heads_; ++head) all = all.hull(of_head(head));
    return all;
  }

  Expr zero() const { return graph_->integer(0); }

  const Hooks* hooks_;
  Graph* graph_;
  int heads_;
  std::map<std::pair<int, bool>, Expr> solved_;
  bool found_window_ = false;
};

/// The mask, and the conditions without which the score is `-inf`.
Expr visibility(const Problem& problem, const Hooks& hooks) {
  Expr visible = hooks.mask;
  for (Expr score = hooks.score; problem.modes().normalize != Normalize::none && score->op == Op::select;) {
    const bool hides_if_true = score->args[1].is(-infinity);
    if ((!hides_if_true && !score->args[2].is(-infinity)) || score->args[0].depends_on(uses(Var::s))) break;
    visible = visible & (hides_if_true ? ~score->args[0] : score->args[0]);
    score = score->args[hides_if_true ? 2 : 1];
  }
  return visible;
}

}  // namespace

void skip_keys_behind_window(const Problem& problem, Hooks& hooks) {
  if (problem.modes().kind != Kind::attention) return;
  const Expr visible = visibility(problem, hooks);
  if (schedule({visible}, is_uniform).size() > largest_solved) return;
  WindowSolver solver(problem, hooks);
  const Expr first = solver.first_key(visible, true);
  if (!first || !solver.found_window()) return;
  hooks.first_key = max(hooks.first_key, first);
  if (hooks.listed_begin) hooks.listed_begin = min(max(hooks.listed_begin, first), hooks.listed_end);
}

}  // namespace attnjit
