#include "generator/webgpu/source.h"

#include <bit>

#include <fmt/ranges.h>

#include "generator/gpu/skeletons.h"
#include "generator/language/settings.h"
#include "generator/webgpu/families.h"
#include "generator/webgpu/language.h"
#include "support/elements.h"
#include "support/errors.h"

namespace attnjit::webgpu {
namespace {

/// A spec's own names never reach a shader.
std::string name_in_shader(const Problem& problem, int tensor) {
  const auto is_built_in = [&](int index) {
    return std::ssize(problem.definition->tensors) <= index && index < std::ssize(problem.operands);
  };
  const bool built_in = is_built_in(tensor) &&
                        (problem.operand(tensor).gradient_of < 0 || is_built_in(problem.operand(tensor).gradient_of));
  return built_in ? problem.operand(tensor).name : fmt::format("tensor{}", tensor);
}

}  // namespace

Source::Source(const Context& context) : gpu::Source(webgpu::platform(), wgsl(), context) {
  position({Argument::Kind::scratch});
  add_constant("chunk_size", chunk_size);
}

void Source::add_access(std::string_view name, Variables variables) {
  variables.insert(constants_.begin(), constants_.end());
  add("\n" + expand(gpu::template_text(fmt::format("webgpu/tensors/{}.wgsl", name)), variables));
}

void Source::add_row_offset(std::string_view name, const Operand& operand, const TensorAccess& access) {
  std::vector<std::string> strides;
  for (const Size& stride : row_strides(operand, access)) strides.push_back(stride == 0 ? "0" : size(stride));
  strides.pop_back();
  add_function("i32", fmt::format("{}_row", name), {"place: vec3i"},
               fmt::format("dot(place, vec3i({}))", fmt::join(strides, ", ")));
}

void Source::add_rows(std::string_view name, int index) {
  if (index < 0 || !problem().operand(index).present) return;
  const Operand& operand = problem().operand(index);
  const TensorAccess& access = context().tensor(index);
  const Format format = format_of(index);
  const bool output = operand.use == Operand::Use::output;
  const std::size_t bytes = size_of(access.dtype);
  const std::int64_t dim = operand.has_rows() ? operand.axes.back().extent : 1;
  const bool vector = access.address.kind == Argument::Kind::tensor && operand.stride_class == StrideClass::aligned &&
                      dim % chunk_size == 0 && !is_block_format(format);

  const char* word = output && bytes == 2 ? "atomic<u32>" : "u32";
  Variables variables = bind(index, !vector ? word : bytes == 1 ? "vec2u" : "vec4u");
  if (!vector && !output) reader(index);
  if (!vector) variables["step"] = size(row_strides(operand, access).back());
  variables.insert({{"rows", std::string(name)},
                    {"format", std::string(name_of(format))},
                    {"dim", std::to_string(dim)},
                    {"payload", std::to_string(block_bytes(format) - 2)},
                    {"is_blocks", fmt::to_string(is_block_format(format))},
                    {"is_half", fmt::to_string(bytes == 2)},
                    {"is_f32_vector", fmt::to_string(vector && bytes == 4)},
                    {"is_half_vector", fmt::to_string(vector && bytes == 2)},
                    {"is_byte_vector", fmt::to_string(vector && bytes == 1)}});
  add_row_offset(name, operand, access);
  if (output && !vector) add_access("store_element", variables);
  if (operand.has_rows()) add_access(output ? "store" : "load", variables);
}

Variables Source::add_bit_store(int tensor) {
  Variables variables = bind(tensor, "atomic<u32>");
  variables["width"] = std::to_string(8 * size_of(context().tensor(tensor).dtype));
  add_access("store_bits", variables);
  return variables;
}

void Source::add_format(std::string_view name, Format format) {
  define({{fmt::format("{}_format", name), std::string(name_of(format))}});
  add_flag(fmt::format("{}_is_half", name), format != Format::f32);
}

void Source::add_writer(std::string_view name, int operand) {
  const Format format = format_of(operand);
  const std::string bits =
      format == Format::f32 ? "bitcast<u32>(value)" : fmt::format("pack_{}(vec2f(value, 0))", name_of(format));
  const std::string tensor = add_bit_store(operand).at("name");
  add(fmt::format("fn {}(offset: i32, value: f32) {{ store_{}_bits(offset, {}); }}\n", name, tensor, bits));
}

/// A position multiplies the error of a GPU's `pow`, so frequencies that depend on `d` alone are worked out here.
void Source::add_rope_frequencies(Expr frequency) {
  if (frequency.constant() || frequency.depends_on(~uses(Var::d))) return gpu::Source::add_rope_frequencies(frequency);
  Graph& graph = frequency.graph();
  std::vector<std::uint32_t> table;
  for (int pair = 0; pair < std::max(problem().geometry.rope_dim / 2, 1); ++pair) {
    const Expr value = graph.import(
        frequency, [&](Expr node, const std::vector<Expr>&) { return node.is(Var::d) ? graph.integer(pair) : Expr(); });
    table.push_back(std::bit_cast<std::uint32_t>(static_cast<float>(value.constant().value())));
  }
  add(fmt::format("var<private> frequencies: array<u32, {}> = array({:#x}u);\n", table.size(),
                  fmt::join(table, "u, ")));
  add_function("f32", "rope_freq", {"d: i32"}, "from_bits(frequencies[d])");
}

Variables Source::bind(int tensor, std::string_view element) {
  const Argument& address = context().tensor(tensor).address;
  const std::string name = name_in_shader(problem(), tensor);
  if (address.kind == Argument::Kind::scratch)
    return {{"name", name}, {"buffer", "workspace"}, {"origin", size(address.value / 4)}};
  elements_.emplace(tensor, element);
  return {{"name", name}, {"buffer", name + "_data"}, {"origin", word(address)}};
}

std::string Source::reader(int tensor) {
  Variables variables = bind(tensor);
  const std::string function = variables["name"] + "_element";
  if (!readers_.insert(tensor).second) return function;
  const DType dtype = context().tensor(tensor).dtype;
  variables.insert({{"type", is_float(dtype) ? "f32" : "i32"},
                    {"dtype", std::string(name_of(dtype == DType::boolean ? DType::u8 : dtype))},
                    {"is_wide", fmt::to_string(size_of(dtype) == 8)},
                    {"per_word", fmt::format("{}u", 4 / size_of(dtype))}});
  add_access("element", std::move(variables));
  return function;
}

std::string Source::read(int tensor, Type type, const std::string& offset) {
  return fmt::format("{}({}){}", reader(tensor), offset, type == Type::boolean ? " != 0" : "");
}

std::string Source::argument_type(const Argument& argument) const {
  const bool is_param = argument.kind == Argument::Kind::param;
  return is_param && problem().definition->params[static_cast<std::size_t>(argument.index)].type == Type::real ? "f32"
                                                                                                               : "i32";
}

std::string Source::assemble(const Step& step) {
  define({{"entry", step.name}, {"uses_subgroups", "false"}});
  add_constant("threads", step.threads);
  add_size("workgroups", step.grid);
  include("webgpu/entry.wgsl");
  std::string bindings = "@group(0) @binding(0) var<uniform> arguments: Arguments;\n";
  for (int binding = 0; const auto& [kind, index, value] : arguments()) {
    if (kind != Argument::Kind::tensor && kind != Argument::Kind::scratch) continue;
    const bool scratch = kind == Argument::Kind::scratch;
    bindings += fmt::format("@group(0) @binding({}) var<storage, {}> {}: array<{}>;\n", ++binding,
                            scratch || problem().operand(index).use != Operand::Use::input ? "read_write" : "read",
                            scratch ? "workspace" : name_in_shader(problem(), index) + "_data",
                            scratch ? "u32" : elements_.at(index));
  }
  const std::string head = fmt::format("#include \"webgpu/formats.wgsl\"\n{}{}\n", declare_arguments(), bindings);
  return expand("#if uses_subgroups\nenable subgroups;\n#end\n" + text_after(head), constants_);
}

}  // namespace attnjit::webgpu
