#include "generator/analysis/mask_analysis.h"

#include <algorithm>
#include <unordered_map>

#include "generator/analysis/interval.h"
#include "generator/expr/operators.h"
#include "support/arithmetic.h"

namespace attnjit {
namespace {

constexpr Uses tile_variables = row_variables | uses(Var::k_idx, Var::s);
/// Bounds take several times the nodes of their expression; beyond this, compiling them is not worth the wait.
constexpr std::size_t largest_analysed = 1000;
constexpr double largest_logit = 1e37;
constexpr std::size_t most_varying_axes = 3;

bool is_uniform(Expr expr) { return !expr.depends_on(tile_variables); }

/// The `k_idx` at which `test` changes, if it compares the key's position with something uniform.
Expr threshold_of(Expr test) {
  if (test->op != Op::lt && test->op != Op::le) return {};
  for (const bool key_on_left : {true, false}) {
    const Expr key = test->args[key_on_left ? 0 : 1];
    const Expr limit = test->args[key_on_left ? 1 : 0];
    const bool shifted = key->op == Op::add && key->args[1].is(Var::k_idx) && is_uniform(key->args[0]);
    if (!is_uniform(limit) || !(shifted || key.is(Var::k_idx))) continue;
    const Expr boundary = limit + (key_on_left == (test->op == Op::le) ? 1 : 0);
    return shifted ? boundary - key->args[0] : boundary;
  }
  return {};
}

/// In `k < 4 or q - k < 60`, a tile can be full though neither side holds on all of it. Cutting it at 4 shows that.
Expr find_cut(Expr mask) {
  const std::vector<Expr> nodes = schedule({mask}, is_uniform);
  if (std::ranges::none_of(nodes, [](Expr node) { return node->op == Op::bit_or; })) return {};
  for (const Expr node : nodes) {
    if (const Expr cut = threshold_of(node)) return cut;
  }
  return {};
}

class Analyser {
 public:
  Analyser(const Problem& problem, Graph& graph, TileExtents tile, SummaryBudget budget)
      : declared_tensors_(static_cast<int>(problem.definition->tensors.size())),
        first_summary_(static_cast<int>(problem.operands.size())),
        graph_(&graph),
        tile_(tile),
        budget_(budget) {}

  Interval over_tile(Expr root) {
    const Expr k_lo = graph_->variable(Var::k_lo);
    const Expr k_hi = graph_->variable(Var::k_hi);
    if (schedule({root}, is_uniform).size() > largest_analysed) return Interval::everything(*graph_, root->type);
    const Expr cut = find_cut(root);
    if (!cut) return over_keys(root, Interval::between(k_lo, k_hi));
    const Expr middle = clamp(cut, k_lo, k_hi);
    const Interval before = over_keys(root, Interval::between(k_lo, max(middle - 1, k_lo)));
    return before.hull(over_keys(root, Interval::between(middle, k_hi)));
  }

  /// Whether `score` might hide whole tiles: through a -inf of its own, or a bias that is laid out along the keys.
  bool may_hide_keys(Expr score) {
    const auto hides = [&](Expr node) {
      if (node->op == Op::constant) return node->value < hiding_score;
      const auto follows_keys = [&](Expr index) {
        return index.depends_on(uses(Var::k_idx)) && !index.depends_on(row_variables);
      };
      return node->op == Op::load && node->type == Type::real && std::ranges::any_of(node->args, follows_keys);
    };
    return std::ranges::any_of(schedule({score}), hides);
  }

  std::vector<Summary> take_summaries() { return std::move(summaries_); }

 private:
  Interval over_keys(Expr root, const Interval& keys) {
    const auto range = [&](Var lo, Var hi) { return Interval::between(graph_->variable(lo), graph_->variable(hi)); };
    std::unordered_map<Expr, Interval> bounds = {
        {graph_->variable(Var::h), range(Var::h_lo, Var::h_hi)},
        {graph_->variable(Var::q_idx), range(Var::q_lo, Var::q_hi)},
        {graph_->variable(Var::k_idx), keys},
        {graph_->variable(Var::s), Interval::between(graph_->real(-largest_logit), graph_->real(largest_logit))}};
    const auto bounds_of = [&](Expr node) { return is_uniform(node) ? Interval::point(node) : bounds.at(node); };
    for (const Expr node : schedule({root}, [&](Expr node) { return is_uniform(node) || node->op == Op::variable; })) {
      std::vector<Interval> args;
      args.reserve(node->args.size());
      for (const Expr arg : node->args) args.push_back(bounds_of(arg));
      bounds.emplace(node, node->op == Op::load ? bound_load(node, args) : bound(node->op, args));
    }
    return bounds_of(root);
  }

  /// About how many consecutive values `index` takes on a tile.
  int spread_of(Expr index) const {
    std::unordered_map<Expr, std::int64_t> spreads;
    const auto of = [&](Expr node) { return is_uniform(node) ? 1 : spreads.at(node); };
    for (const Expr node : schedule({index}, is_uniform)) {
      std::int64_t spread = 1;
      for (const Expr arg : node->args) spread += node->op == Op::load ? 0 : of(arg) - 1;
      if (node.is(Var::h)) spread = tile_.heads;
      if (node.is(Var::q_idx)) spread = tile_.queries;
      if (node.is(Var::k_idx)) spread = tile_.keys;
      if (node->op == Op::floor_div && node->args[1].constant().value_or(0) > 0) {
        spread = ceil_div(spread, static_cast<std::int64_t>(node->args[1]->value));
      }
      spreads.emplace(node, std::min<std::int64_t>(spread, 1 << 16));
    }
    return static_cast<int>(of(index));
  }

  Expr read_summary(const Summary& summary, Type type, std::vector<Expr> cell, Summary::Field field) {
    auto found = std::ranges::find(summaries_, summary);
    if (found == summaries_.end()) found = summaries_.insert(found, summary);
    cell.push_back(graph_->integer(field));
    return graph_->load(first_summary_ + static_cast<int>(found - summaries_.begin()), type, std::move(cell));
  }

  Interval bound_cell(const Summary& summary, Type type, const std::vector<Expr>& cell) {
    if (std::ranges::all_of(summary.cell, [](int extent) { return extent == 1; })) {
      return Interval::point(graph_->load(summary.tensor, type, cell));
    }
    const auto field = [&](Summary::Field which) { return read_summary(summary, type, cell, which); };
    return {field(Summary::least), field(Summary::greatest),
            type == Type::real ? field(Summary::irregular) > 0 : graph_->boolean(false)};
  }

  /// Joins the cells at the corners of the box of indices. They cover it if it meets at most two along each axis.
  Interval bound_by_cells(Expr load, const std::vector<Interval>& indices, const std::vector<std::size_t>& varying,
                          const Interval& otherwise) {
    Summary summary{load->index, std::vector<int>(indices.size(), 1)};
    std::vector<Interval> cells = indices;
    Expr covered = graph_->boolean(true);
    for (const std::size_t axis : varying) {
      const int extent = summary.cell[axis] = spread_of(load->args[axis]);
      const Expr last = max(graph_->extent(load->index, static_cast<int>(axis)) - 1, 0);
      cells[axis] =
          Interval::between(clamp(indices[axis].lo, 0, last) / extent, clamp(indices[axis].hi, 0, last) / extent);
      covered = covered & (cells[axis].hi - cells[axis].lo <= 1);
    }
    Interval result;
    for (unsigned corner = 0; corner < 1U << varying.size(); ++corner) {
      std::vector<Expr> cell = load->args;
      for (std::size_t i = 0; i < varying.size(); ++i)
        cell[varying[i]] = ((corner >> i) & 1) != 0 ? cells[varying[i]].hi : cells[varying[i]].lo;
      const Interval part = bound_cell(summary, load->type, cell);
      result = corner == 0 ? part : result.hull(part);
    }
    return result.when(covered, otherwise);
  }

  Interval bound_load(Expr load, const std::vector<Interval>& indices) {
    std::vector<std::size_t> varying;
    for (std::size_t axis = 0; axis < indices.size(); ++axis) {
      if (!is_uniform(load->args[axis])) varying.push_back(axis);
    }
    const Interval unknown = Interval::everything(*graph_, load->type);
    if (load->index >= declared_tensors_) return unknown;  // The page table, behind `slot`, has no summary.
    if (varying.size() > (budget_ == SummaryBudget::grids ? most_varying_axes : 1)) return unknown;
    if (varying.size() > 1 || load->type == Type::real) return bound_by_cells(load, indices, varying, unknown);

    // Along a sorted line, such as document numbers, the two ends bound any range exactly.
    const std::size_t axis = varying.front();
    const auto at = [&](Expr index) {
      std::vector<Expr> position = load->args;
      position[axis] = index;
      return position;
    };
    Summary line{load->index, std::vector<int>(indices.size(), 1)};
    line.cell[axis] = Summary::whole_axis;
    const std::vector<Expr> whole = at(graph_->integer(0));
    const Interval ends = Interval::between(graph_->load(load->index, load->type, at(indices[axis].lo)),
                                            graph_->load(load->index, load->type, at(indices[axis].hi)));
    const Expr sorted = ~read_summary(line, Type::boolean, whole, Summary::irregular);
    return ends.when(sorted, bound_by_cells(load, indices, varying, bound_cell(line, load->type, whole)));
  }

  int declared_tensors_;
  int first_summary_;
  Graph* graph_;
  TileExtents tile_;
  SummaryBudget budget_;
  std::vector<Summary> summaries_;
};

}  // namespace

MaskAnalysis analyse_mask(const Problem& problem, const Hooks& hooks, TileExtents tile, SummaryBudget budget) {
  Analyser analyser(problem, *hooks.graph, tile, budget);
  const Interval mask = analyser.over_tile(hooks.mask);
  Expr any_visible = mask.hi;
  const bool normalised = problem.modes().kind == Kind::attention && problem.modes().normalize != Normalize::none;
  const bool score_can_hide = normalised && analyser.may_hide_keys(hooks.score);
  if (score_can_hide) {
    const Interval score = analyser.over_tile(hooks.score);
    any_visible = any_visible & ((score.hi >= hiding_score) | score.nan);
  }
  return {any_visible, mask.lo, score_can_hide, analyser.take_summaries()};
}

}  // namespace attnjit
