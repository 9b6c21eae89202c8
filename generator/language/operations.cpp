#include "generator/language/operations.h"

#include <algorithm>
#include <map>

#include "generator/expr/operators.h"
#include "generator/language/settings.h"
#include "support/errors.h"

namespace attnjit {
namespace {

constexpr std::size_t max_nodes = 100'000;

Expr as_number(Expr x) { return promote(x, Type::integer); }
Expr as_real(Expr x) { return promote(x, Type::real); }

void require_bits(const Token& sign, Expr x) {
  if (x->type != Type::real) return;
  reject_at(sign.where,
            fmt::format("'{}' takes ints, not floats{}", sign.text, sign.is("^") ? "; for a power, write '**'" : ""));
}

Expr power(Expr base, Expr exponent) {
  if (exponent->type == Type::real || exponent.constant().value_or(-1) < 0) {
    return apply(Op::pow, as_real(base), as_real(exponent));
  }
  Expr result = as_number(base).like(1);
  Expr square = as_number(base);
  for (auto bits = static_cast<unsigned>(exponent->value); bits != 0; bits >>= 1) {
    if ((bits & 1) != 0) result = result * square;
    if (bits > 1) square = square * square;
  }
  return result;
}

Expr divide(const Token& sign, Expr x, Expr y) {
  if (x->type == Type::integer && y.is(0)) reject_at(sign.where, "division by zero");
  if (sign.is("/")) return as_real(x) / as_real(y);
  if (x->type == Type::integer) return sign.is("//") ? x / y : x % y;
  const Expr quotient = apply(Op::floor, x / y);
  return sign.is("//") ? quotient : x - quotient * y;
}

struct Builtin {
  std::size_t arguments;  ///< Zero for two or more.
  Expr (*apply)(const std::vector<Expr>&);
  /// If not, a spec may declare this name, which hides the function. So adding such a function breaks no spec.
  bool reserved = true;
};

template <Op Function>
Expr on_real(const std::vector<Expr>& args) {
  return apply(Function, as_real(args[0]));
}

template <Op Function>
Expr fold(const std::vector<Expr>& args) {
  Expr result = args[0];
  for (const Expr arg : args) {
    result = apply(Function, result, arg);
    if (result.graph().size() > max_nodes) break;  // The spec is about to be refused.
  }
  return result;
}

Expr reciprocal(Expr x) { return x.like(1) / x; }

/// From 20 on, it rounds to `x`.
Expr softplus(Expr x) { return select(x > 20, x, apply(Op::log1p, apply(Op::exp, x))); }

const std::map<std::string_view, Builtin>& builtins() {
  using Args = const std::vector<Expr>&;
  static const std::map<std::string_view, Builtin> table = {
      {"abs", {1, [](Args x) { return apply(Op::abs, x[0]); }}},
      {"min", {0, fold<Op::min>}},
      {"max", {0, fold<Op::max>}},
      {"clamp", {3, [](Args x) { return clamp(x[0], x[1], x[2]); }}},
      {"exp", {1, on_real<Op::exp>}},
      {"exp2", {1, on_real<Op::exp2>}},
      {"log", {1, on_real<Op::log>}},
      {"log2", {1, on_real<Op::log2>}},
      {"sqrt", {1, on_real<Op::sqrt>}},
      {"rsqrt", {1, [](Args x) { return reciprocal(on_real<Op::sqrt>(x)); }}},
      {"tanh", {1, on_real<Op::tanh>}},
      {"sigmoid", {1, [](Args x) { return reciprocal(apply(Op::exp, -as_real(x[0])) + 1); }}},
      {"sin", {1, on_real<Op::sin>}},
      {"cos", {1, on_real<Op::cos>}},
      {"floor", {1, on_real<Op::floor>}},
      {"ceil", {1, on_real<Op::ceil>}},
      {"float", {1, [](Args x) { return as_real(x[0]); }}},
      {"int", {1, [](Args x) { return x[0]->type == Type::real ? apply(Op::to_int, x[0]) : x[0]; }}},
      // A tie gives the gradient to the first argument, so there is none at 0.
      {"relu", {1, [](Args x) { return max(x[0].like(0), x[0]); }, false}},
      {"softplus", {1, [](Args x) { return softplus(as_real(x[0])); }, false}},
      {"log1p", {1, on_real<Op::log1p>, false}},
      {"erf", {1, on_real<Op::erf>, false}},
      {"where", {3, nullptr, false}},
  };
  return table;
}

}  // namespace

void check_size(Location where, const Graph& graph) {
  if (graph.size() > max_nodes) reject_at(where, "a spec may have at most 100,000 distinct nodes after inlining");
}

void require_condition(Location where, Expr value, std::string_view role) {
  if (value->type == Type::boolean) return;
  const bool real = value->type == Type::real;
  reject_at(where, fmt::format("{} must be a bool, but this is {}; compare it, as in '... != 0'{}", role,
                               real ? "a float" : "an int",
                               role == "'mask'" ? ", or write 'score = s + ...' for an additive mask" : ""));
}

Expr apply_unary(const Token& sign, Expr x) {
  if (sign.is("+")) return as_number(x);
  if (sign.is("-")) return -as_number(x);
  if (sign.is("not")) require_condition(sign.where, x, "the operand of 'not'");
  require_bits(sign, x);
  return ~x;
}

Expr apply_binary(const Token& sign, Expr x, Expr y) {
  static const std::map<std::string_view, Op> logical = {
      {"and", Op::bit_and}, {"or", Op::bit_or}, {"&", Op::bit_and}, {"|", Op::bit_or}, {"^", Op::bit_xor}};
  static const std::map<std::string_view, Op> numeric = {{"+", Op::add},  {"-", Op::sub},  {"*", Op::mul},
                                                         {"<<", Op::shl}, {">>", Op::shr}, {"==", Op::eq},
                                                         {"<", Op::lt},   {"<=", Op::le}};
  if (sign.is("**")) return power(x, y);
  if (sign.is("and") || sign.is("or")) {
    for (const Expr side : {x, y}) require_condition(sign.where, side, fmt::format("each side of '{}'", sign.text));
  }
  const bool is_logical = logical.contains(sign.text);
  const Type type = std::max({x->type, y->type, is_logical ? Type::boolean : Type::integer});
  x = promote(x, type);
  y = promote(y, type);
  if (is_logical || sign.is("<<") || sign.is(">>")) require_bits(sign, x);
  if (is_logical) return apply(logical.at(sign.text), x, y);
  if (sign.is(">")) return y < x;
  if (sign.is(">=")) return y <= x;
  if (sign.is("!=")) return ~equal(x, y);
  return numeric.contains(sign.text) ? apply(numeric.at(sign.text), x, y) : divide(sign, x, y);
}

Expr apply_conditional(Location where, Expr condition, Expr x, Expr y) {
  require_condition(where, condition, "the condition of 'if'");
  return select(condition, promote(x, y->type), promote(y, x->type));
}

std::vector<std::string> builtin_function_names() {
  std::vector<std::string> names;
  for (const auto& entry : builtins()) names.emplace_back(entry.first);
  return names;
}

bool is_builtin_function(std::string_view name) { return builtins().contains(name); }

bool is_reserved_function(std::string_view name) { return is_builtin_function(name) && builtins().at(name).reserved; }

Expr apply_builtin(const Token& name, std::vector<Expr> args) {
  const Builtin& builtin = builtins().at(name.text);
  if (builtin.arguments == 0 ? args.size() < 2 : args.size() != builtin.arguments) {
    const std::string wanted = builtin.arguments == 0 ? "two or more" : std::to_string(builtin.arguments);
    reject_at(name.where, fmt::format("'{}' takes {} argument{}, but got {}", name.text, wanted,
                                      builtin.arguments == 1 ? "" : "s", args.size()));
  }
  if (name.text == "where") {
    require_condition(name.where, args[0], "the first argument of 'where'");
    return apply_conditional(name.where, args[0], args[1], args[2]);
  }
  Type type = Type::integer;
  for (const Expr arg : args) type = std::max(type, arg->type);
  for (Expr& arg : args) arg = promote(arg, type);
  return builtin.apply(args);
}

bool is_reduction(std::string_view name) { return name == "any" || name == "all" || name == "sum"; }

Expr empty_reduction(const Token& name, Graph& graph) {
  return name.text == "sum" ? graph.integer(0) : graph.boolean(name.text == "all");
}

Expr apply_reduction(const Token& name, Expr so_far, Expr term) {
  if (name.text == "sum") {
    term = promote(term, so_far->type);
    return so_far.is(0) ? term : promote(so_far, term->type) + term;
  }
  require_condition(name.where, term, fmt::format("each term of '{}'", name.text));
  return name.text == "all" ? so_far & term : so_far | term;
}

}  // namespace attnjit
