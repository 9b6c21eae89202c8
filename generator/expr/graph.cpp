#include "generator/expr/graph.h"

#include <algorithm>
#include <array>
#include <bit>
#include <unordered_map>

#include "generator/expr/evaluate.h"
#include "support/errors.h"

namespace attnjit {
namespace {

Type result_type(Op op, const std::vector<Expr>& args) {
  switch (op) {
    case Op::eq:
    case Op::lt:
    case Op::le:
      return Type::boolean;
    case Op::to_float:
      return Type::real;
    case Op::to_int:
      return Type::integer;
    default:
      return args.back()->type;
  }
}

Expr simplify_logic(Op op, Expr x, Expr y) {
  if (x.constant()) std::swap(x, y);
  const double neutral = op == Op::bit_and ? 1 : 0;
  if (x == y || y.is(neutral)) return x;
  return y.constant() ? y : Expr();
}

/// Identities that hold for every value, NaN included. Null if none applies.
Expr simplify(Op op, const std::vector<Expr>& args) {
  const Expr x = args.front();
  const Expr y = args.back();
  const bool integers = y->type == Type::integer;
  switch (op) {
    case Op::select:
      if (x.constant()) return x.is(1) ? args[1] : y;
      if (y->type == Type::boolean && args[1].is(1) && y.is(0)) return x;
      return args[1] == y ? y : Expr();
    case Op::bit_and:
    case Op::bit_or:
      return y->type == Type::boolean ? simplify_logic(op, x, y) : Expr();
    case Op::bit_not:
      return x->op == Op::bit_not ? x->args[0] : Expr();
    case Op::add:
      if (integers && x.is(0)) return y;
      return integers && y.is(0) ? x : Expr();
    case Op::sub:
      return integers && y.is(0) ? x : Expr();
    case Op::mul:
      if (x.is(1)) return y;
      return y.is(1) ? x : Expr();
    case Op::div:
    case Op::floor_div:
      return y.is(1) ? x : Expr();
    case Op::min:
    case Op::max:
      return x == y ? x : Expr();
    case Op::eq:
    case Op::le:
      return integers && x == y ? x.graph().boolean(true) : Expr();
    case Op::lt:
      return x == y ? x.graph().boolean(false) : Expr();
    default:
      return {};
  }
}

}  // namespace

std::string_view name_of(Var var) {
  static constexpr std::array<std::string_view, var_count> names = {
      "heads",   "kv_heads", "head_dim", "value_dim", "pe_dim", "rope_dim", "block", "b",   "q_len", "kv_len",
      "k_start", "h",        "kv_h",     "q_idx",     "q",      "q_row",    "k_idx", "k",   "slot",  "s",
      "d",       "grad",     "h_lo",     "h_hi",      "q_lo",   "q_hi",     "k_lo",  "k_hi"};
  return names[static_cast<std::size_t>(var)];
}

std::string_view name_of(Op op) {
  static constexpr std::array<std::string_view, static_cast<std::size_t>(Op::erf) + 1> names = {
      "constant", "variable", "param", "load", "extent", "add",      "sub",    "mul",     "div",     "floor_div",
      "mod",      "pow",      "min",   "max",  "abs",    "bit_and",  "bit_or", "bit_xor", "bit_not", "shl",
      "shr",      "eq",       "lt",    "le",   "select", "to_float", "to_int", "exp",     "exp2",    "log",
      "log2",     "sqrt",     "tanh",  "sin",  "cos",    "floor",    "ceil",   "log1p",   "erf"};
  return names[static_cast<std::size_t>(op)];
}

Graph& Expr::graph() const { return *node_->graph; }
std::optional<double> Expr::constant() const {
  return node_->op == Op::constant ? std::optional(node_->value) : std::nullopt;
}
bool Expr::is(Var var) const { return node_->op == Op::variable && node_->index == static_cast<int>(var); }
bool Expr::depends_on(Uses set) const { return (node_->uses & set) != 0; }
Expr Expr::like(double value) const { return graph().constant(node_->type, value); }

Expr Graph::constant(Type type, double value) {
  // Adding zero turns an int's -0.0 into 0.
  return intern({.op = Op::constant, .type = type, .value = type == Type::real ? round_to_float(value) : value + 0.0});
}

Expr Graph::variable(Var var) {
  const Type type = var == Var::s || var == Var::grad ? Type::real : Type::integer;
  return intern({.op = Op::variable, .type = type, .index = static_cast<int>(var), .uses = uses(var)});
}

Expr Graph::param(int index, Type type) {
  return intern({.op = Op::param, .type = type, .index = index, .uses = uses_param});
}

Expr Graph::load(int tensor, Type type, std::vector<Expr> indices) {
  return intern({.op = Op::load, .type = type, .args = std::move(indices), .index = tensor, .uses = uses_tensor});
}

Expr Graph::extent(int tensor, int axis) {
  return intern({.op = Op::extent, .value = static_cast<double>(axis), .index = tensor, .uses = uses_tensor});
}

Expr Graph::apply(Op op, std::vector<Expr> args) {
  if (args[op == Op::select ? 1 : 0]->type != args.back()->type) fail("internal: mixed types in '{}'", name_of(op));
  if (const Expr simpler = simplify(op, args)) return simpler;
  const Type type = result_type(op, args);
  if (std::ranges::all_of(args, [](Expr arg) { return arg->op == Op::constant; })) {
    return constant(type, compute(op, args.back()->type, args.front()->value, args.back()->value));
  }
  return intern({.op = op, .type = type, .args = std::move(args)});
}

Expr Graph::import(Expr root, const std::function<Expr(Expr, const std::vector<Expr>&)>& replace) {
  std::unordered_map<Expr, Expr> copies;
  for (const Expr node : schedule({root})) {
    std::vector<Expr> args;
    args.reserve(node->args.size());
    for (const Expr arg : node->args) args.push_back(copies.at(arg));
    Expr copy = replace(node, args);
    if (!copy && node->op > Op::extent) {
      copy = apply(node->op, std::move(args));
    } else if (!copy) {
      const Uses own = node->op == Op::load ? uses_tensor : node->uses;
      copy = intern({.op = node->op,
                     .type = node->type,
                     .args = std::move(args),
                     .value = node->value,
                     .index = node->index,
                     .uses = own});
    }
    copies.emplace(node, copy);
  }
  return copies.at(root);
}

std::size_t Graph::Hash::operator()(const Node* node) const {
  std::uint64_t hash = std::bit_cast<std::uint64_t>(node->value);
  const auto mix = [&](int part) {
    hash = (std::rotl(hash, 29) ^ static_cast<std::uint64_t>(part)) * 0x9e3779b97f4a7c15;
  };
  mix(static_cast<int>(node->op));
  mix(node->index);
  for (const Expr arg : node->args) mix(arg->id);
  return hash;
}

bool Graph::Equal::operator()(const Node* a, const Node* b) const {
  return a->op == b->op && a->type == b->type && a->index == b->index && a->args == b->args &&
         std::bit_cast<std::uint64_t>(a->value) == std::bit_cast<std::uint64_t>(b->value);
}

Expr Graph::intern(Node node) {
  if (const auto found = index_.find(&node); found != index_.end()) return Expr(*found);
  node.graph = this;
  node.id = static_cast<int>(nodes_.size());
  for (const Expr arg : node.args) node.uses |= arg->uses;
  const Node* stored = &nodes_.emplace_back(std::move(node));
  index_.insert(stored);
  return Expr(stored);
}

std::vector<Expr> schedule(const std::vector<Expr>& roots, const std::function<bool(Expr)>& known) {
  std::vector<Expr> order;
  std::unordered_set<Expr> seen;
  std::vector<std::pair<Expr, std::size_t>> path;  // A node, and how many of its arguments have been entered.
  const auto enter = [&](Expr node) {
    if (!(known && known(node)) && seen.insert(node).second) path.emplace_back(node, 0);
  };
  for (const Expr root : roots) {
    enter(root);
    while (!path.empty()) {
      auto& [node, entered] = path.back();
      if (entered < node->args.size()) {
        enter(node->args[entered++]);
      } else {
        order.push_back(node);
        path.pop_back();
      }
    }
  }
  return order;
}

std::vector<Expr> invariants(const std::vector<Expr>& roots, Uses outer, Uses inner) {
  std::vector<Expr> found;
  std::unordered_set<Expr> seen;
  schedule(roots, [&](Expr node) {
    if (node.depends_on(inner)) return false;
    if (node.depends_on(outer) && seen.insert(node).second) found.push_back(node);
    return true;
  });
  return found;
}

}  // namespace attnjit
