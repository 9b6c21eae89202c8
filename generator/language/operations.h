#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "generator/expr/graph.h"
#include "generator/language/lexer.h"

// The typing rules of the language's operators and built-in functions.

namespace attnjit {

/// Rejects the spec if the graph has outgrown the language's limit.
void check_size(Location where, const Graph& graph);

Expr apply_unary(const Token& sign, Expr x);
Expr apply_binary(const Token& sign, Expr x, Expr y);
Expr apply_conditional(Location where, Expr condition, Expr x, Expr y);

std::vector<std::string> builtin_function_names();
bool is_builtin_function(std::string_view name);
bool is_reserved_function(std::string_view name);
Expr apply_builtin(const Token& name, std::vector<Expr> args);

/// `any`, `all` and `sum`.
bool is_reduction(std::string_view name);
Expr empty_reduction(const Token& name, Graph& graph);
Expr apply_reduction(const Token& name, Expr so_far, Expr term);

/// Rejects a number where a bool is needed.
void require_condition(Location where, Expr value, std::string_view role);

}  // namespace attnjit
