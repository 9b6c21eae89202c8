#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>

#include "generator/webgpu/expander.h"

namespace attnjit::webgpu {

/// Rows are loaded and stored so many elements at a time.
inline constexpr int chunk_size = 8;

/// The text of one shader, as browsers take it. Its skeleton defines `run(workgroup, thread)`, and is expanded with the
/// constants and flags.
///
/// Binding 0 is a uniform buffer with a 32-bit word for each argument. Each tensor among the arguments, and the
/// workspace, is also a storage binding, numbered from 1 in their order; its word is the index of its first element.
class Source final : public gpu::Source {
 public:
  explicit Source(const Context& context);

  /// For the expander alone.
  void define(const Variables& variables) { constants_.insert(variables.begin(), variables.end()); }
  /// A file of templates/webgpu/tensors, which is expanded once for each tensor.
  void add_access(std::string_view name, Variables variables);

  /// `NAME_row`, and for a tensor with rows `NAME_chunk` or `store_NAME_chunk`. Others get `store_NAME_word`, or a
  /// reader.
  void add_rows(std::string_view name, int operand) override;
  /// `NAME_row(place)`: the offset of the row at a place along the outer, token and head axes.
  void add_row_offset(std::string_view name, const Operand& operand, const TensorAccess& access);
  /// `store_NAME_bits`. Returns the variables that describe the tensor.
  Variables add_bit_store(int tensor);
  void add_format(std::string_view name, Format format) override;
  void add_writer(std::string_view name, int operand) override;
  void add_rope_frequencies(Expr frequency) override;

  /// Binds an operand or summary as an array of `element`. Gives a skeleton's `name`, `buffer` and `origin` for it.
  Variables bind(int tensor, std::string_view element = "u32");
  /// The function that reads an element of an operand or summary, as an i32 or f32, given its offset.
  std::string reader(int tensor);
  std::string read(int tensor, Type type, const std::string& offset) override;

 private:
  std::string argument_type(const Argument& argument) const override;
  std::string assemble(const Step& step) override;

  std::map<int, std::string> elements_;  ///< Of the bound operands.
  std::set<int> readers_;
};

}  // namespace attnjit::webgpu
