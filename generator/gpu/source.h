#pragma once

#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "generator/gpu/language.h"
#include "generator/gpu/platform.h"

namespace attnjit::gpu {

using Variables = std::map<std::string, std::string, std::less<>>;

/// Values that a kernel computes once, and passes to the hooks that read them.
struct Record {
  /// Adds those of `terms` that it lacks.
  void add_terms(const std::vector<Expr>& terms);

  std::string type, name;
  std::vector<std::pair<std::string, Expr>> fields;
};

/// What a generated function takes, after the kernel's arguments.
struct Parameters {
  std::vector<const Record*> records{};
  std::vector<Var> variables{};
  bool has_arguments = true;  ///< A function without them can read only its records.
};

/// The text of one kernel as it grows, and the arguments that it turns out to need. Generated names come first, and
/// then the skeletons that use them. A subclass says how its language reaches tensors.
class Source {
 public:
  Source(const Platform& platform, const Language& language, const Context& context);
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  virtual ~Source() = default;

  const Platform& platform() const { return *platform_; }
  const Language& language() const { return *language_; }
  const Context& context() const { return *context_; }
  const Problem& problem() const { return context_->problem; }

  void add(std::string_view text) { body_ += text; }
  /// A file of templates/.
  void include(std::string_view path);
  /// The platform's form of a skeleton that every platform has, such as "attention/combine".
  void include_common(std::string_view name);
  /// Makes static members of all that `add_members` adds. WGSL has no such thing.
  void add_struct(std::string_view name, const std::function<void()>& add_members);

  void add_constant(std::string_view name, int value);
  void add_flag(std::string_view name, bool value);
  /// Functions that give what a launch knows. Equal values keep words of their own, so that no device changes the text.
  void add_size(std::string_view name, const Size& value);
  void add_sizes(std::string_view name, const std::vector<Size>& values);
  void add_memory(std::string_view name, const Size& workspace_offset);

  /// A function of `parameters` that runs `lines` and returns `result`.
  void add_function(std::string_view type, std::string_view name, const std::vector<std::string>& parameters,
                    std::string_view result, std::string_view lines = "");
  /// One whose result `print` spells, with a printer that knows the parameters.
  void add_function(std::string_view type, std::string_view name, const Parameters& parameters,
                    const std::function<std::string(ExprPrinter&)>& print);
  void add_hook(std::string_view name, const Parameters& parameters, Expr value);
  /// One that gives an array of values of one type.
  void add_hook(std::string_view name, const Parameters& parameters, const std::vector<Expr>& values);
  /// One that gives an array of `length` elements, each of which `print` spells.
  void add_array(std::string_view element, std::string_view name, const Parameters& parameters, std::size_t length,
                 const std::function<std::string(ExprPrinter&, std::size_t)>& print);
  void declare_record(const Record& record);
  /// Its type, and the function `load_NAME` that fills it.
  void add_record(const Record& record, const Parameters& parameters);
  virtual void add_rope_frequencies(Expr frequency) { add_hook("rope_freq", {{}, {Var::d}}, frequency); }

  /// Lets the skeletons reach the rows of an operand by `name`. The operand may be absent, or -1.
  virtual void add_rows(std::string_view name, int operand) = 0;
  void add_rows(std::string_view name) { add_rows(name, problem().index_of(name)); }

  /// `NameFormat` in C++. In WGSL, `${NAME_format}` and the flag `NAME_is_half`.
  virtual void add_format(std::string_view name, Format format) = 0;
  /// A function `name(offset, value)` that rounds a float to an element of an output.
  virtual void add_writer(std::string_view name, int operand) = 0;

  /// The position of an argument, and the expression that reads it.
  std::size_t position(const Argument& argument) { return position_of(arguments_, argument); }
  std::string word(const Argument& argument);
  std::string size(const Size& value) { return word({Argument::Kind::size, 0, value}); }
  /// The same for a place in the workspace, and its type.
  std::string memory(const Size& workspace_offset);
  std::string_view memory_type() const;
  /// The expression for the offset of an element of an operand or summary. Its indices are clamped.
  std::string offset_in(int tensor, const std::vector<std::string>& indices);
  /// The expression that reads an element of an operand or summary as the spec's `type`.
  virtual std::string read(int tensor, Type type, const std::string& offset) = 0;
  const std::string& type_name(Type type) const { return dialect_.types.at(type); }
  std::string variable(std::string_view type, std::string_view name) const;

  /// `name` is the entry point.
  Step finish(const std::string& name, const Size& grid, int threads, int shared_bytes = 0);

  std::vector<TensorMap> tensor_maps;

 protected:
  /// The whole text, from the declaration of `Arguments` and the body.
  virtual std::string assemble(const Step& step) = 0;

  const std::vector<Argument>& arguments() const { return arguments_; }
  std::string declare_arguments() const;
  /// With its includes resolved.
  std::string text_after(const std::string& head) const;
  /// The format of a present operand's elements. Ints pass for the bits of f32.
  Format format_of(int operand) const;
  /// Along the outer, token, head and element axes.
  std::vector<Size> row_strides(const Operand& operand, const TensorAccess& access) const;

  Variables constants_;

 private:
  void define(std::string_view type, std::string_view name, std::vector<std::string> parameters, bool has_arguments,
              std::string_view result, std::string_view lines);
  void declare_constant(Type type, std::string_view name, const std::string& value);
  std::string array_of(std::string_view element, std::size_t length) const;
  std::string aggregate(std::string_view type, const std::vector<std::string>& elements) const;
  virtual std::string argument_type(const Argument& argument) const = 0;
  std::string spell_leaf(Expr node, const std::vector<std::string>& indices);

  const Platform* platform_;
  const Language* language_;
  const Context* context_;
  Dialect dialect_;
  std::vector<Argument> arguments_;
  int own_words_ = 0;
  std::string_view member_prefix_;
  std::string body_;
};

}  // namespace attnjit::gpu
