#include "generator/analysis/linear.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <unordered_set>

#include "generator/expr/operators.h"

namespace attnjit {
namespace {

constexpr Uses positions = uses(Var::q_idx, Var::k_idx);

bool is_free(Expr node) { return !node.depends_on(positions); }
bool follows_keys(Expr node) { return node.depends_on(uses(Var::k_idx)); }

}  // namespace

std::unordered_map<Expr, Linear> linear_nodes(const std::vector<Expr>& roots) {
  constexpr int steepest = 1 << 20;
  std::unordered_map<Expr, Linear> nodes;
  const auto is_linear = [&](Expr node) { return is_free(node) || nodes.contains(node); };
  const auto of = [&](Expr node) { return is_free(node) ? Linear() : nodes.at(node); };
  for (const Expr node : schedule(roots, is_free)) {
    if (node->op == Op::variable) nodes[node] = node.is(Var::q_idx) ? Linear{1, 0} : Linear{0, 1};
    if ((node->op != Op::add && node->op != Op::sub) || !std::ranges::all_of(node->args, is_linear)) continue;
    const int sign = node->op == Op::add ? 1 : -1;
    const Linear sum{of(node->args[0]).q + sign * of(node->args[1]).q,
                     of(node->args[0]).k + sign * of(node->args[1]).k};
    if (std::abs(sum.q) + std::abs(sum.k) < steepest) nodes[node] = sum;
  }
  return nodes;
}

std::vector<Expr> distance_terms(const Hooks& hooks, Expr score) {
  const std::vector roots = {score};
  // The usual positions never wrap, so their order follows from their distance.
  const std::array usual = {hooks.kv_len - hooks.q_len + hooks.graph->variable(Var::q_idx),
                            hooks.graph->variable(Var::k_idx)};
  const auto compares_positions = [&](Expr node) {
    return (node->op == Op::lt || node->op == Op::le || node->op == Op::eq) &&
           std::ranges::is_permutation(node->args, usual);
  };
  const auto linear = linear_nodes(roots);
  std::unordered_set<Expr> terms;
  const auto is_allowed = [&](Expr arg) { return is_free(arg) || terms.contains(arg); };
  for (const Expr node : schedule(roots, is_free)) {
    if (node.depends_on(uses(Var::s, Var::grad))) continue;
    const auto found = linear.find(node);
    if (found != linear.end() ? found->second.q == -found->second.k
                              : compares_positions(node) || std::ranges::all_of(node->args, is_allowed))
      terms.insert(node);
  }
  std::vector<Expr> largest;
  schedule(roots, [&](Expr node) {
    if (terms.contains(node) && std::ranges::count(largest, node) == 0) largest.push_back(node);
    return is_allowed(node);
  });
  return largest;
}

std::optional<std::size_t> axis_of_keys(Expr load) {
  if (load->op != Op::load || std::ranges::count_if(load->args, follows_keys) != 1) return std::nullopt;
  const auto index = std::ranges::find_if(load->args, follows_keys);
  const auto linear = linear_nodes({*index});
  if (!linear.contains(*index) || linear.at(*index).k != 1) return std::nullopt;
  return index - load->args.begin();
}

bool is_costly(Expr term) {
  const std::vector<Expr> nodes = schedule({term}, std::not_fn(follows_keys));
  const auto is_slow = [](Expr node) { return node->op == Op::load || node->op >= Op::exp; };
  return nodes.size() > 5 || std::ranges::any_of(nodes, is_slow);
}

}  // namespace attnjit
