#include "generator/expr/printer.h"

#include <bit>
#include <cmath>

#include "generator/expr/expansion.h"
#include "support/arithmetic.h"
#include "support/errors.h"

namespace attnjit {

std::string ExprPrinter::literal(Expr constant) const {
  const double value = constant->value;
  if (constant->type == Type::boolean) return value != 0 ? "true" : "false";
  if (constant->type == Type::integer && value == int32_min) return fmt::format("({} - 1)", -int32_max);
  const bool is_plain = std::isnormal(static_cast<float>(value)) && std::abs(value) != -lowest_float;
  if (constant->type == Type::real && (dialect_->has_only_plain_literals ? !is_plain : !std::isfinite(value)))
    return fmt::format(fmt::runtime(dialect_->float_from_bits),
                       std::bit_cast<std::uint32_t>(static_cast<float>(value)));
  const std::string digits =
      constant->type == Type::integer ? std::to_string(static_cast<int>(value)) : fmt::format("{:#.9g}f", value);
  return std::signbit(value) ? "(" + digits + ")" : digits;
}

std::string ExprPrinter::print(Expr expr) {
  for (const Expr node : schedule({expr}, [&](Expr known) { return names_.contains(known); })) {
    if (node->op == Op::constant) {
      bind(node, literal(node));
      continue;
    }
    if (const Expr formula = expansion(node)) {
      bind(node, print(formula));
      continue;
    }
    std::vector<std::string> args;
    for (const Expr arg : node->args) args.push_back(names_.at(arg));
    std::string value;
    if (node->op <= Op::extent) {
      value = spell_leaf_(node, args);
    } else {
      const Type type = node->args.back()->type;
      const bool relaxed = type == Type::real && node.depends_on(uses(Var::s)) && dialect_->relaxed.contains(node->op);
      args.resize(3);
      value = fmt::format(fmt::runtime((relaxed ? dialect_->relaxed : dialect_->operations.at(type)).at(node->op)),
                          args[0], args[1], args[2]);
    }
    const std::string name = node->op == Op::variable ? value : fmt::format("t{}", declared_++);
    if (node->op != Op::variable)
      lines_ +=
          "  " + fmt::format(fmt::runtime(dialect_->declaration), dialect_->types.at(node->type), name, value) + "\n";
    bind(node, name);
  }
  return names_.at(expr);
}

}  // namespace attnjit
