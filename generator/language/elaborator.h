#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "generator/language/definition.h"
#include "generator/language/parser.h"

namespace attnjit {

/// Turns syntax into expressions: resolves names, enforces scopes and inlines functions.
class Elaborator {
 public:
  /// Where an expression stands: what it may depend on, and what to call that place in an error.
  struct Place {
    Uses scope;
    std::string description;
  };

  explicit Elaborator(Graph& graph) : graph_(&graph) {}

  Expr elaborate(const Syntax& syntax, const Place& place);

  void declare_value(std::string_view name, Expr value);
  void declare_tensor(std::string_view name, int index, Type type, std::size_t rank);
  /// `function` must outlive the elaborator.
  void declare_function(const Statement& function);

  bool is_declared(std::string_view name) const { return declared_.contains(name); }
  /// Whether `name` is one of the language's own values or functions.
  static bool is_reserved(std::string_view name);

 private:
  struct Declared {
    Expr value{};
    const Statement* function = nullptr;
    int tensor = -1;
    Type element{};
    std::size_t rank = 0;
  };
  using Arguments = std::map<std::string_view, Expr>;

  Expr visit(const Syntax& syntax, const Arguments& arguments);
  Expr dispatch(const Syntax& syntax, const Arguments& arguments);
  std::vector<Expr> visit_operands(const Syntax& syntax, const Arguments& arguments);
  Expr reduce(const Syntax& syntax, const Arguments& arguments);
  Expr value_of(const Token& name, const Arguments& arguments);
  Expr call(const Token& name, const std::vector<Expr>& args);
  Expr read_tensor(const Syntax& syntax, std::vector<Expr> indices);

  void check_name(const Syntax& syntax, const Arguments& arguments) const;
  std::vector<std::string> names_for(Syntax::Kind use, const Arguments& arguments) const;
  void check_body(const Syntax& syntax, const Arguments& arguments, std::string_view function) const;
  void check_scope(const Token& name, Expr value) const;
  void check_limits(Location where);

  Graph* graph_;
  const Place* place_ = nullptr;
  std::map<std::string_view, Declared> declared_;
  std::map<std::pair<const Statement*, std::vector<int>>, Expr> inlined_;
  int depth_ = 0;
  int calls_ = 0;
  std::size_t steps_ = 0;
};

}  // namespace attnjit
