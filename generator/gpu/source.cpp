#include "generator/gpu/source.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "generator/gpu/skeletons.h"
#include "generator/language/settings.h"
#include "support/elements.h"
#include "support/errors.h"

namespace attnjit::gpu {
namespace {

std::string spell(std::string_view pattern, const auto&... parts) {
  return fmt::format(fmt::runtime(pattern), parts...);
}

std::string listed(const std::vector<std::string>& items) { return fmt::to_string(fmt::join(items, ", ")); }

}  // namespace

void Record::add_terms(const std::vector<Expr>& terms) {
  for (const Expr term : terms) {
    if (std::ranges::count(fields, term, &std::pair<std::string, Expr>::second) == 0)
      fields.emplace_back(fmt::format("term{}", fields.size()), term);
  }
}

Source::Source(const Platform& platform, const Language& language, const Context& context)
    : platform_(&platform), language_(&language), context_(&context), dialect_(language.dialect) {
  if (problem().operand_format() != Format::f32)
    dialect_.relaxed.insert(language.approximate.begin(), language.approximate.end());
}

void Source::include(std::string_view path) { add(fmt::format("#include \"{}\"\n", path)); }
void Source::include_common(std::string_view name) { include(spell(platform_->skeletons, name)); }

void Source::add_struct(std::string_view name, const std::function<void()>& add_members) {
  add(fmt::format("\nstruct {} {{\n", name));
  member_prefix_ = "static ";
  add_members();
  member_prefix_ = "";
  add("};\n");
}

void Source::declare_constant(Type type, std::string_view name, const std::string& value) {
  constants_[std::string(name)] = value;
  add(fmt::format("{}{}\n", member_prefix_, spell(language_->constant, type_name(type), name, value)));
}

void Source::add_constant(std::string_view name, int value) {
  declare_constant(Type::integer, name, std::to_string(value));
}

void Source::add_flag(std::string_view name, bool value) {
  declare_constant(Type::boolean, name, fmt::to_string(value));
}

void Source::add_size(std::string_view name, const Size& value) {
  add_function(language_->size_type, name, {}, word({Argument::Kind::size, -++own_words_, value}));
}

void Source::add_sizes(std::string_view name, const std::vector<Size>& values) {
  std::vector<std::string> words;
  words.reserve(values.size());
  for (const Size& value : values) words.push_back(word({Argument::Kind::size, -++own_words_, value}));
  const std::string type = array_of(language_->size_type, values.size());
  add_function(type, name, {}, aggregate(type, words));
}

void Source::add_memory(std::string_view name, const Size& workspace_offset) {
  add_function(memory_type(), name, {}, memory(workspace_offset));
}

std::string Source::memory(const Size& workspace_offset) {
  if (language_->address_type.empty()) return word({Argument::Kind::size, -++own_words_, workspace_offset / 4});
  return word({Argument::Kind::scratch, -++own_words_, workspace_offset});
}

std::string_view Source::memory_type() const {
  return language_->address_type.empty() ? language_->size_type : language_->address_type;
}

void Source::add_function(std::string_view type, std::string_view name, const std::vector<std::string>& parameters,
                          std::string_view result, std::string_view lines) {
  define(type, name, parameters, true, result, lines);
}

void Source::define(std::string_view type, std::string_view name, std::vector<std::string> parameters,
                    bool has_arguments, std::string_view result, std::string_view lines) {
  if (has_arguments && !language_->arguments_parameter.empty())
    parameters.emplace(parameters.begin(), language_->arguments_parameter);
  const std::string body =
      lines.empty() ? fmt::format(" return {}; ", result) : fmt::format("\n{}  return {};\n", lines, result);
  add(fmt::format("{}{} {{{}}}\n", member_prefix_, spell(language_->function, type, name, listed(parameters)), body));
}

void Source::add_function(std::string_view type, std::string_view name, const Parameters& parameters,
                          const std::function<std::string(ExprPrinter&)>& print) {
  ExprPrinter printer(dialect_, [this](Expr node, const auto& indices) { return spell_leaf(node, indices); });
  std::vector<std::string> declared;
  for (const Record* record : parameters.records) {
    if (record->name != "sequence" || !language_->arguments_parameter.empty())
      declared.push_back(spell(language_->record_parameter, record->type, record->name));
    for (const auto& [field, expr] : record->fields) {
      if (!expr.constant()) printer.bind(expr, fmt::format("{}.{}", record->name, field));
    }
  }
  for (const Var var : parameters.variables)
    declared.push_back(variable(type_name(context_->hooks.graph->variable(var)->type), name_of(var)));
  const std::string result = print(printer);
  define(type, name, declared, parameters.has_arguments, result, printer.lines());
}

void Source::add_hook(std::string_view name, const Parameters& parameters, Expr value) {
  add_function(type_name(value->type), name, parameters, [&](ExprPrinter& printer) { return printer.print(value); });
}

void Source::add_hook(std::string_view name, const Parameters& parameters, const std::vector<Expr>& values) {
  add_array(type_name(values.front()->type), name, parameters, values.size(),
            [&](ExprPrinter& printer, std::size_t i) { return printer.print(values[i]); });
}

void Source::add_array(std::string_view element, std::string_view name, const Parameters& parameters,
                       std::size_t length, const std::function<std::string(ExprPrinter&, std::size_t)>& print) {
  const std::string type = array_of(element, length);
  add_function(type, name, parameters, [&](ExprPrinter& printer) {
    std::vector<std::string> elements;
    elements.reserve(length);
    for (std::size_t i = 0; i < length; ++i) elements.push_back(print(printer, i));
    return aggregate(type, elements);
  });
}

void Source::declare_record(const Record& record) {
  add(fmt::format("\nstruct {} {{\n", record.type));
  for (const auto& [field, expr] : record.fields)
    add(fmt::format("  {}{}\n", variable(type_name(expr->type), field), language_->field_end));
  add("};\n");
}

void Source::add_record(const Record& record, const Parameters& parameters) {
  declare_record(record);
  add_function(record.type, "load_" + record.name, parameters, [&](ExprPrinter& printer) {
    std::vector<std::string> values;
    values.reserve(record.fields.size());
    for (const auto& field : record.fields) values.push_back(printer.print(field.second));
    return aggregate(record.type, values);
  });
}

std::string Source::word(const Argument& argument) { return fmt::format("arguments.w{}", position(argument)); }

std::string Source::variable(std::string_view type, std::string_view name) const {
  return spell(language_->variable, type, name);
}

std::string Source::array_of(std::string_view element, std::size_t length) const {
  return spell(language_->array_type, element, length);
}

std::string Source::aggregate(std::string_view type, const std::vector<std::string>& elements) const {
  return spell(language_->aggregate, type, listed(elements));
}

std::string Source::spell_leaf(Expr node, const std::vector<std::string>& indices) {
  if (node->op == Op::variable) return std::string(name_of(static_cast<Var>(node->index)));
  if (node->op == Op::param) return spell(language_->param, word({Argument::Kind::param, node->index}));
  if (node->op == Op::extent) return size(Size::extent(node->index, static_cast<int>(node->value)));
  return read(node->index, node->type, offset_in(node->index, indices));
}

std::string Source::offset_in(int tensor, const std::vector<std::string>& indices) {
  const TensorAccess& access = context_->tensor(tensor);
  std::string offset = indices.empty() ? "0" : "";
  for (std::size_t axis = 0; axis < indices.size(); ++axis) {
    const std::string extent = size(access.extents[axis]);
    offset += fmt::format("{}clamped({}, {}) * {}", axis == 0 ? "" : " + ", indices[axis], extent,
                          size(access.strides[axis]));
  }
  return offset;
}

Format Source::format_of(int operand) const {
  const std::string& name = problem().operand(operand).name;
  if (name == "k" || name == "v") return name == "k" ? problem().k_format : problem().v_format;
  const DType dtype = context_->tensor(operand).dtype;
  return is_float(dtype) ? float_format(dtype) : Format::f32;
}

std::vector<Size> Source::row_strides(const Operand& operand, const TensorAccess& access) const {
  std::vector<Size> strides;
  for (const Axis::Role role : {Axis::Role::outer, Axis::Role::token, Axis::Role::head}) {
    const int axis = operand.axis_of(role);
    strides.push_back(axis < 0 ? 0 : access.strides[static_cast<std::size_t>(axis)]);
  }
  strides.push_back(access.strides.empty() ? 0 : access.strides.back());
  return strides;
}

std::string Source::declare_arguments() const {
  std::string fields;
  for (std::size_t i = 0; i < arguments_.size(); ++i)
    fields +=
        fmt::format("  {}{}\n", variable(argument_type(arguments_[i]), fmt::format("w{}", i)), language_->field_end);
  return fmt::format("// The launch description says what each argument is.\nstruct Arguments {{\n{}}};\n\n", fields);
}

std::string Source::text_after(const std::string& head) const {
  return resolve_includes(head + body_, platform_->folder, language_->line_marker);
}

Step Source::finish(const std::string& name, const Size& grid, int threads, int shared_bytes) {
  Step step{name, {}, {}, grid, threads, shared_bytes, tensor_maps};
  step.source = assemble(step);
  step.arguments = arguments_;
  if (!platform_->has_dynamic_shared) step.shared_bytes = 0;
  return step;
}

}  // namespace attnjit::gpu
