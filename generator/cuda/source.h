#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "generator/expr/printer.h"
#include "generator/kernel/context.h"

namespace attnjit::cuda {

/// The text of one kernel: basics.cuh, the `Arguments` that it turns out to need, generated code, and skeletons.
class Source {
 public:
  explicit Source(const Context& context);
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  ~Source() = default;

  const Context& context() const { return *context_; }

  void add(std::string_view text) { body_ += text; }
  void add_constant(std::string_view name, int value);
  void add_flag(std::string_view name, bool value);
  /// A function of `arguments` alone that gives a size, or an address in the workspace.
  void add_accessor(std::string_view name, const Argument& argument);
  /// A file of templates/cuda.
  void add_skeleton(std::string_view name);

  void set_tensor_maps(std::vector<TensorMap> maps) { tensor_maps_ = std::move(maps); }

  std::size_t position(const Argument& argument) { return position_of(arguments_, argument); }
  /// The expression that reads an argument.
  std::string word(const Argument& argument);
  std::string size(const Size& value) { return word({Argument::Kind::size, 0, value}); }
  /// The expression that reads an element of an operand or summary as the language's `type`.
  std::string read(int tensor, Type type, const std::string& offset);
  ExprPrinter printer();

  Step finish(const std::string& name, const Size& grid, int threads, int shared_bytes = 0) const;

 private:
  std::string spell_leaf(Expr node, const std::vector<std::string>& indices);

  const Context* context_;
  Dialect dialect_;
  std::vector<Argument> arguments_;
  std::vector<TensorMap> tensor_maps_;
  std::string body_;
};

/// The name of a format's struct in basics.cuh.
std::string format_type(Format format);

}  // namespace attnjit::cuda
