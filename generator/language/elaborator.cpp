#include "generator/language/elaborator.h"

#include <algorithm>
#include <bit>
#include <numbers>
#include <ranges>
#include <utility>

#include "generator/expr/operators.h"
#include "generator/language/operations.h"
#include "generator/language/settings.h"
#include "support/arithmetic.h"
#include "support/errors.h"
#include "support/text.h"

namespace attnjit {
namespace {

/// Calls that fold away make no nodes, so the work of inlining has a bound of its own.
constexpr std::size_t max_steps = 2'000'000;
/// Looking a name up takes time in proportion to its length.
constexpr std::size_t name_bytes_in_step = 128;
/// Bounds the stack: each level of nesting may hold several precedence levels.
constexpr int max_depth = 4 * max_nesting;

std::optional<Var> find_variable(std::string_view name) {
  static const auto variables = [] {
    std::map<std::string_view, Var> by_name;
    for (int index = 0; index <= static_cast<int>(Var::d); ++index)
      by_name.emplace(name_of(static_cast<Var>(index)), static_cast<Var>(index));
    return by_name;
  }();
  const auto found = variables.find(name);
  return found == variables.end() ? std::nullopt : std::optional(found->second);
}

/// About how many a power takes.
std::size_t multiplications(Expr exponent) {
  if (exponent->type != Type::integer || exponent.constant().value_or(0) < 1) return 0;
  return static_cast<std::size_t>(std::bit_width(static_cast<unsigned>(exponent->value)));
}

bool is_literal(std::string_view name) {
  return name == "true" || name == "True" || name == "false" || name == "False" || name == "inf";
}

[[noreturn]] void reject_count(const Token& name, std::size_t wanted, std::size_t given, std::string_view one,
                               std::string_view many) {
  reject_at(name.where,
            fmt::format("'{}' takes {} {}, but got {}", name.text, wanted, wanted == 1 ? one : many, given));
}

}  // namespace

bool Elaborator::is_reserved(std::string_view name) {
  return is_literal(name) || find_variable(name) || is_reserved_function(name);
}

void Elaborator::declare_value(std::string_view name, Expr value) { declared_[name] = {.value = value}; }

void Elaborator::declare_tensor(std::string_view name, int index, Type type, std::size_t rank) {
  declared_[name] = {.tensor = index, .element = type, .rank = rank};
}

void Elaborator::declare_function(const Statement& function) {
  Arguments arguments;
  for (const Token& argument : function.arguments) {
    if (!arguments.emplace(argument.text, Expr()).second) {
      reject_at(argument.where, fmt::format("the argument '{}' is named twice", argument.text));
    }
  }
  check_body(function.value.value(), arguments, function.name.text);
  declared_[function.name.text] = {.function = &function};
}

Expr Elaborator::elaborate(const Syntax& syntax, const Place& place) {
  place_ = &place;
  return visit(syntax, {});
}

Expr Elaborator::visit(const Syntax& syntax, const Arguments& arguments) {
  if (++depth_ > max_depth) {
    reject_at(syntax.where(),
              fmt::format("expressions may have at most {} levels of nesting, after inlining", max_nesting));
  }
  const Expr result = dispatch(syntax, arguments);
  --depth_;
  steps_ += syntax.token.text.size() / name_bytes_in_step;
  check_limits(syntax.token.where);
  return result;
}

std::vector<Expr> Elaborator::visit_operands(const Syntax& syntax, const Arguments& arguments) {
  std::vector<Expr> values;
  values.reserve(syntax.operands.size());
  for (const Syntax& operand : syntax.operands) values.push_back(visit(operand, arguments));
  return values;
}

Expr Elaborator::dispatch(const Syntax& syntax, const Arguments& arguments) {
  const Token& token = syntax.token;
  if (token.is("-") && syntax.kind == Syntax::Kind::unary && syntax.operands[0].token.kind == Token::Kind::integer &&
      -syntax.operands[0].token.value == int32_min) {
    return graph_->integer(int32_min);
  }
  check_name(syntax, arguments);
  if (syntax.kind == Syntax::Kind::reduction) return reduce(syntax, arguments);
  std::vector<Expr> operands = visit_operands(syntax, arguments);
  switch (syntax.kind) {
    case Syntax::Kind::number:
      if (token.kind == Token::Kind::real) return graph_->real(token.value);
      if (token.value > int32_max) reject_at(token.where, "this number is too large for a 32-bit int");
      return graph_->integer(token.value);
    case Syntax::Kind::name:
      return value_of(token, arguments);
    case Syntax::Kind::call:
      return is_declared(token.text) ? call(token, operands) : apply_builtin(token, operands);
    case Syntax::Kind::index:
      return read_tensor(syntax, std::move(operands));
    case Syntax::Kind::unary:
      return apply_unary(token, operands[0]);
    case Syntax::Kind::conditional:
      return apply_conditional(syntax.operands[1].where(), operands[1], operands[0], operands[2]);
    default:
      break;
  }
  Expr result = syntax.kind == Syntax::Kind::chain ? operands[0] : graph_->boolean(true);
  for (std::size_t i = 0; i < syntax.operators.size(); ++i) {
    const Token& sign = syntax.operators[i];
    result = syntax.kind == Syntax::Kind::chain ? apply_binary(sign, result, operands[i + 1])
                                                : result & apply_binary(sign, operands[i], operands[i + 1]);
    if (sign.is("**")) steps_ += multiplications(operands[i + 1]);
    check_limits(sign.where);
  }
  return result;
}

/// Unrolled, so that bounds and derivatives are those of the terms.
Expr Elaborator::reduce(const Syntax& syntax, const Arguments& arguments) {
  std::vector<std::int64_t> range;
  for (const Syntax& operand : syntax.operands | std::views::drop(1)) {
    const Expr limit = visit(operand, arguments);
    if (limit->type != Type::integer || !limit.constant())
      reject_at(operand.where(), "'range' takes constant ints; write a number or a 'const'");
    range.push_back(static_cast<std::int64_t>(limit->value));
  }
  if (range.empty() || range.size() > 3)
    reject_at(syntax.where(), fmt::format("'range' takes 1 to 3 arguments, but got {}", range.size()));
  if (range.size() == 1) range.insert(range.begin(), 0);
  const std::int64_t step = range.size() == 3 ? range[2] : 1;
  if (step == 0) reject_at(syntax.operands.back().where(), "the step of 'range' cannot be 0");
  Arguments inner = arguments;
  steps_ += inner.size();
  Expr result = empty_reduction(syntax.token, *graph_);
  for (std::int64_t i = range[0]; step > 0 ? i < range[1] : i > range[1]; i += step) {
    inner[syntax.operators[0].text] = graph_->integer(static_cast<double>(i));
    result = apply_reduction(syntax.token, result, visit(syntax.operands[0], inner));
  }
  return result;
}

Expr Elaborator::value_of(const Token& name, const Arguments& arguments) {
  if (const auto argument = arguments.find(name.text); argument != arguments.end()) return argument->second;
  if (name.text == "inf") return graph_->real(infinity);
  if (name.text == "pi" && !is_declared("pi")) return graph_->real(std::numbers::pi);
  if (is_literal(name.text)) return graph_->boolean(lowercase(name.text) == "true");
  const auto variable = find_variable(name.text);
  const Expr value = variable ? graph_->variable(*variable) : declared_.at(name.text).value;
  check_scope(name, value);
  return value;
}

Expr Elaborator::call(const Token& name, const std::vector<Expr>& args) {
  const Statement& function = *declared_.at(name.text).function;
  if (args.size() != function.arguments.size())
    reject_count(name, function.arguments.size(), args.size(), "argument", "arguments");
  std::vector<int> ids(args.size());
  std::ranges::transform(args, ids.begin(), [](Expr arg) { return arg->id; });
  Expr& result = inlined_[{&function, std::move(ids)}];
  if (!result) {
    Arguments bound;
    for (std::size_t i = 0; i < args.size(); ++i) bound.emplace(function.arguments[i].text, args[i]);
    const NestingGuard guard(calls_, name.where);
    const Place inside{scope::everything, {}};
    const Place* outside = std::exchange(place_, &inside);
    result = visit(function.value.value(), bound);
    place_ = outside;
  }
  check_scope(name, result);
  return result;
}

Expr Elaborator::read_tensor(const Syntax& syntax, std::vector<Expr> indices) {
  const Declared& tensor = declared_.at(syntax.token.text);
  if (indices.size() != tensor.rank) reject_count(syntax.token, tensor.rank, indices.size(), "index", "indices");
  for (std::size_t axis = 0; axis < indices.size(); ++axis) {
    if (indices[axis]->type == Type::real) {
      reject_at(syntax.operands[axis].where(), "an index must be an int, but this is a float; use '//' or int(...)");
    }
    indices[axis] = promote(indices[axis], Type::integer);
    if (const double index = indices[axis].constant().value_or(0); index < 0) {
      warn(fmt::format("{}: the index {} of '{}' reads element 0: indices are clamped, and never count from the end",
                       syntax.where().source->name, index, syntax.token.text));
    }
  }
  const Expr value = graph_->load(tensor.tensor, tensor.element, std::move(indices));
  check_scope(syntax.token, value);
  return value;
}

/// A name must exist, and be used as what it is: a value, a function or a tensor.
void Elaborator::check_name(const Syntax& syntax, const Arguments& arguments) const {
  if (syntax.token.kind != Token::Kind::name) return;
  const std::string_view name = syntax.token.text;
  const auto declared = declared_.find(name);
  Syntax::Kind proper = Syntax::Kind::name;
  if (arguments.contains(name)) {
    proper = Syntax::Kind::name;
  } else if (declared != declared_.end()) {
    if (declared->second.function != nullptr) proper = Syntax::Kind::call;
    if (declared->second.tensor >= 0) proper = Syntax::Kind::index;
  } else if (is_builtin_function(name)) {
    proper = Syntax::Kind::call;
  } else if (is_reduction(name)) {
    proper = Syntax::Kind::reduction;
  } else if (!is_reserved(name) && name != "pi") {
    if (find_setting(name) != nullptr) {
      reject_at(syntax.token.where,
                fmt::format("'{}' is a setting, and cannot be read; share its value through a 'let'", name));
    }
    reject_at(syntax.token.where,
              fmt::format("unknown name '{:.80}'{}", name, suggestion(name, names_for(syntax.kind, arguments))));
  }
  if (proper == syntax.kind) return;
  if (proper == Syntax::Kind::reduction)
    reject_at(syntax.token.where, fmt::format("'{0}' runs over a range; write {0}(... for i in range(4))", name));
  if (syntax.kind == Syntax::Kind::reduction)
    reject_at(syntax.token.where, "only the built-in 'any', 'all' and 'sum' take '... for i in range(...)'");
  if (proper == Syntax::Kind::call)
    reject_at(syntax.token.where, fmt::format("'{0}' is a function; call it as {0}(...)", name));
  if (proper == Syntax::Kind::index)
    reject_at(syntax.token.where, fmt::format("'{0}' is a tensor; read it as {0}[...]", name));
  reject_at(syntax.token.where,
            fmt::format("'{}' is a value, not a {}", name, syntax.kind == Syntax::Kind::call ? "function" : "tensor"));
}

std::vector<std::string> Elaborator::names_for(Syntax::Kind use, const Arguments& arguments) const {
  std::vector<std::string> names = use == Syntax::Kind::call ? builtin_function_names() : std::vector<std::string>();
  if (use == Syntax::Kind::reduction) return {"any", "all", "sum"};
  for (const auto& entry : declared_) names.emplace_back(entry.first);
  if (use != Syntax::Kind::name) return names;
  for (const auto& entry : arguments) names.emplace_back(entry.first);
  for (int index = 0; index <= static_cast<int>(Var::d); ++index) names.emplace_back(name_of(static_cast<Var>(index)));
  names.insert(names.end(), {"true", "false", "inf", "pi"});
  return names;
}

/// Types wait for a call, but names are settled where the function is declared.
void Elaborator::check_body(const Syntax& syntax, const Arguments& arguments, std::string_view function) const {
  if (syntax.token.text == function && !arguments.contains(function)) {
    reject_at(syntax.token.where, fmt::format("'{}' uses itself, but functions allow no recursion", function));
  }
  check_name(syntax, arguments);
  const bool has_counter = syntax.kind == Syntax::Kind::reduction;
  if (has_counter) {
    Arguments inner = arguments;
    inner.emplace(syntax.operators[0].text, Expr());
    check_body(syntax.operands[0], inner, function);
  }
  for (const Syntax& operand : syntax.operands | std::views::drop(has_counter ? 1 : 0))
    check_body(operand, arguments, function);
}

void Elaborator::check_scope(const Token& name, Expr value) const {
  const Uses outside = value->uses & ~place_->scope;
  if (outside == 0) return;
  std::string culprit = (outside & uses_param) != 0 ? "a param" : "a tensor";
  if (std::countr_zero(outside) < var_count)
    culprit = fmt::format("'{}'", name_of(static_cast<Var>(std::countr_zero(outside))));
  const bool direct = culprit == fmt::format("'{}'", name.text);
  reject_at(name.where, fmt::format("{} cannot depend on {}{}", place_->description, culprit,
                                    direct ? "" : fmt::format(", as '{}' does", name.text)));
}

void Elaborator::check_limits(Location where) {
  check_size(where, *graph_);
  if (++steps_ > max_steps)
    reject_at(where, "a spec may have at most 100,000 distinct nodes after inlining, and 2,000,000 before they fold");
}

}  // namespace attnjit
