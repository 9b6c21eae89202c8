#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "generator/expr/printer.h"
#include "generator/kernel/context.h"
#include "generator/webgpu/expander.h"

namespace attnjit::webgpu {

/// Rows are loaded and stored so many elements at a time.
inline constexpr int chunk_size = 8;

/// The text of one shader, as browsers take it. Its last skeleton defines `run(workgroup, thread)`.
///
/// Binding 0 is a uniform buffer with a 32-bit word for each argument. Each tensor among the arguments, and the
/// workspace, is also a storage binding, numbered from 1 in their order; its word is the index of its first element.
class Source {
 public:
  explicit Source(const Context& context);
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  ~Source() = default;

  const Context& context() const { return *context_; }

  void add(std::string_view text) { body_ += text; }
  /// For the expander alone. Constants and flags reach the shader too.
  void define(const std::string& name, const std::string& value) { variables_[name] = value; }
  void add_constant(const std::string& name, int value);
  void add_flag(const std::string& name, bool value);
  /// A function that gives a size. Equal sizes keep words of their own, so that no device changes the text.
  void add_accessor(std::string_view name, const Size& value);
  /// A function that gives the index in `workspace` of a byte offset.
  void add_offset(std::string_view name, const Size& bytes) { add_accessor(name, bytes / 4); }
  /// A file of templates/webgpu.
  void add_skeleton(std::string_view name, Variables own = {});
  void use_subgroups() { uses_subgroups_ = true; }

  /// The expression that reads a size.
  std::string size(const Size& value) { return word({Argument::Kind::size, 0, value}); }
  /// Binds an operand or summary as an array of `element`. Gives a skeleton's `name`, `buffer` and `origin` for it.
  Variables bind(int tensor, std::string_view element = "u32");
  /// The function that reads an element of an operand or summary, as an i32 or f32, given its offset.
  std::string reader(int tensor);
  ExprPrinter printer();
  /// Prints with `printer`, after giving it the spellings of any floats that WGSL has no literal for.
  static std::string print(ExprPrinter& printer, Expr expr);

  Step finish(const std::string& name, const Size& grid, int threads, int shared_bytes = 0);

 private:
  std::string word(const Argument& argument);
  std::string spell_leaf(Expr node, const std::vector<std::string>& indices);
  std::string declarations() const;

  const Context* context_;
  std::vector<Argument> arguments_;
  std::map<int, std::string> elements_;  ///< Of the bound operands.
  std::set<int> readers_;
  Variables variables_;
  std::string body_;
  int accessors_ = 0;
  bool uses_subgroups_ = false;
};

}  // namespace attnjit::webgpu
