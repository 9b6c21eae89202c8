#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "generator/cxx/language.h"
#include "generator/kernel/context.h"

namespace attnjit::cxx {

/// The text of one kernel: the basics, the `Arguments` that it turns out to need, generated code, and skeletons.
class Source {
 public:
  Source(const Language& language, const Context& context);
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  ~Source() = default;

  const Language& language() const { return *language_; }
  const Context& context() const { return *context_; }

  /// A macro that the basics see.
  void define(std::string_view macro);
  void add(std::string_view text) { body_ += text; }
  void add_constant(std::string_view name, int value);
  void add_flag(std::string_view name, bool value);
  /// An inline function of `arguments` and `parameters`, which runs `lines` and returns `result`.
  void add_function(std::string_view type, std::string_view name, std::string_view parameters, std::string_view result,
                    std::string_view lines = "");
  /// One that returns an expression, whose variables are among `parameters`.
  void add_hook(std::string_view name, std::string_view parameters, Expr hook);
  /// A function of `arguments` alone that gives a size, or an address in the workspace.
  void add_accessor(std::string_view name, const Argument& argument);
  /// One of the language's, without its extension.
  void add_skeleton(std::string_view name);

  /// The expression that reads an argument.
  std::string word(const Argument& argument);
  std::string size(const Size& value) { return word({Argument::Kind::size, 0, value}); }
  /// The expression that reads an element of an operand or summary as the language's `type`.
  std::string read(int tensor, Type type, const std::string& offset);
  ExprPrinter printer();

  Step finish(const std::string& name, const Size& grid, int threads, int shared_bytes = 0) const;

 private:
  std::string spell_leaf(Expr node, const std::vector<std::string>& indices);
  std::string type_of(const Argument& argument) const;

  const Language* language_;
  const Context* context_;
  Dialect dialect_;
  std::vector<Argument> arguments_;
  std::string macros_;
  std::string body_;
};

/// The name of a format's struct in the basics.
std::string format_type(Format format);

}  // namespace attnjit::cxx
