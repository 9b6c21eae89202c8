#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <unordered_set>
#include <vector>

namespace attnjit {

/// In order of promotion.
enum class Type : std::uint8_t { boolean, integer, real };

/// Names that an expression can depend on.
enum class Var : std::uint8_t {
  heads,
  kv_heads,
  head_dim,
  value_dim,
  pe_dim,
  rope_dim,
  block,
  b,
  q_len,
  kv_len,
  k_start,
  h,
  kv_h,
  q_idx,
  q,
  q_row,
  k_idx,
  k,
  slot,
  s,
  d,
  grad,  ///< The gradient of whatever is being differentiated. Only the backward pass makes it.
  // The corners of a tile, both included. Only the mask analysis makes these.
  h_lo,
  h_hi,
  q_lo,
  q_hi,
  k_lo,
  k_hi,
};
inline constexpr int var_count = static_cast<int>(Var::k_hi) + 1;
std::string_view name_of(Var var);

/// A set of `Var`s, and of the two other things that are unknown until launch.
using Uses = std::uint32_t;
inline constexpr Uses uses_param = 1U << 30;
inline constexpr Uses uses_tensor = 1U << 31;
template <class... Vars>
constexpr Uses uses(Vars... vars) {
  return ((1U << static_cast<int>(vars)) | ... | 0U);
}

/// Arguments of an operation have one type. Ints wrap; `min` and `max` ignore a NaN; `floor_div` and `mod` take ints
/// and give 0 for a zero divisor; the `bit_` operations are also the logical ones; `load` clamps its indices.
enum class Op : std::uint8_t {
  constant,
  variable,
  param,
  load,
  extent,
  add,
  sub,
  mul,
  div,
  floor_div,
  mod,
  pow,
  min,
  max,
  abs,
  bit_and,
  bit_or,
  bit_xor,
  bit_not,
  shl,
  shr,
  eq,
  lt,
  le,
  select,
  to_float,
  to_int,
  exp,
  exp2,
  log,
  log2,
  sqrt,
  tanh,
  sin,
  cos,
  floor,
  ceil,
  log1p,
  erf,
};
/// Tuning databases are keyed by a digest of these names, so they never change.
std::string_view name_of(Op op);

class Graph;
struct Node;

/// A handle to a node, valid as long as its graph. Equal expressions of one graph have equal handles.
class Expr {
 public:
  Expr() = default;
  explicit Expr(const Node* node) : node_(node) {}

  const Node* operator->() const { return node_; }
  explicit operator bool() const { return node_ != nullptr; }
  bool operator==(const Expr&) const = default;

  Graph& graph() const;
  std::optional<double> constant() const;
  bool is(double value) const { return constant() == value; }
  bool is(Var var) const;
  bool depends_on(Uses set) const;
  /// A constant of this expression's type.
  Expr like(double value) const;

 private:
  const Node* node_ = nullptr;
};

struct Node {
  Op op = Op::constant;
  Type type = Type::integer;
  std::vector<Expr> args{};
  double value = 0;  ///< Of a constant, or the axis of an extent. A double holds every bool, int and f32 exactly.
  int index = 0;     ///< Which variable, param or tensor.
  // The graph fills in the rest.
  Graph* graph = nullptr;
  int id = 0;  ///< Greater than the id of every argument.
  Uses uses = 0;
};

/// Owns expressions, shares equal ones and folds constants. Nothing recurses on a graph, so its depth is unlimited.
class Graph {
 public:
  Graph() = default;
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() = default;

  Expr constant(Type type, double value);
  Expr boolean(bool value) { return constant(Type::boolean, value ? 1 : 0); }
  Expr integer(double value) { return constant(Type::integer, value); }
  Expr real(double value) { return constant(Type::real, value); }
  Expr variable(Var var);
  Expr param(int index, Type type);
  Expr load(int tensor, Type type, std::vector<Expr> indices);
  Expr extent(int tensor, int axis);
  Expr apply(Op op, std::vector<Expr> args);

  /// Copies `root`, which may belong to another graph, into this one. `replace` sees each node with its copied
  /// arguments, and returns a substitute or a null `Expr`.
  Expr import(Expr root, const std::function<Expr(Expr original, const std::vector<Expr>& args)>& replace);

  std::size_t size() const { return nodes_.size(); }

 private:
  struct Hash {
    std::size_t operator()(const Node* node) const;
  };
  struct Equal {
    bool operator()(const Node* a, const Node* b) const;
  };

  Expr intern(Node node);

  std::deque<Node> nodes_;
  std::unordered_set<const Node*, Hash, Equal> index_;
};

/// Every node that `roots` need, arguments first, in an order that depends on their structure alone.
/// Nodes for which `known` holds are left out, with all that only they need.
std::vector<Expr> schedule(const std::vector<Expr>& roots, const std::function<bool(Expr)>& known = {});

/// The largest parts of `roots` that depend on some of `outer` and none of `inner`: what a loop over `inner` hoists.
std::vector<Expr> invariants(const std::vector<Expr>& roots, Uses outer, Uses inner);

}  // namespace attnjit

template <>
struct std::hash<attnjit::Expr> {
  std::size_t operator()(attnjit::Expr expr) const { return static_cast<std::size_t>(expr->id); }
};
