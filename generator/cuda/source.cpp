#include "generator/cuda/source.h"

#include <algorithm>
#include <cctype>

#include "generator/language/settings.h"
#include "support/embedded.h"
#include "support/errors.h"

namespace attnjit::cuda {
namespace {

constexpr std::size_t most_parameter_words = 512;

Dialect make_dialect(const Problem& problem) {
  const Dialect::Patterns comparisons = {
      {Op::eq, "{0} == {1}"}, {Op::lt, "{0} < {1}"}, {Op::le, "{0} <= {1}"}, {Op::select, "{0} ? {1} : {2}"}};
  Dialect::Patterns booleans = {
      {Op::bit_and, "{0} & {1}"}, {Op::bit_or, "{0} | {1}"}, {Op::bit_xor, "{0} ^ {1}"}, {Op::bit_not, "!{0}"}};
  Dialect::Patterns integers = {{Op::add, "wrapping_add({0}, {1})"},
                                {Op::sub, "wrapping_sub({0}, {1})"},
                                {Op::mul, "wrapping_mul({0}, {1})"},
                                {Op::floor_div, "floor_div({0}, {1})"},
                                {Op::mod, "floor_mod({0}, {1})"},
                                {Op::min, "min({0}, {1})"},
                                {Op::max, "max({0}, {1})"},
                                {Op::abs, "max({0}, wrapping_sub(0, {0}))"},
                                {Op::bit_not, "~{0}"},
                                {Op::shl, "u32({0}) << ({1} & 31)"},
                                {Op::shr, "{0} >> ({1} & 31)"},
                                {Op::to_float, "float({0})"}};
  // The intrinsics are never fused, so a mask rounds as its analysis assumed.
  Dialect::Patterns reals = {{Op::add, "__fadd_rn({0}, {1})"},
                             {Op::sub, "__fsub_rn({0}, {1})"},
                             {Op::mul, "__fmul_rn({0}, {1})"},
                             {Op::div, "{0} / {1}"},
                             {Op::pow, "outlined_pow({0}, {1})"},
                             {Op::sin, "outlined_sin({0})"},
                             {Op::cos, "outlined_cos({0})"},
                             {Op::min, "fminf({0}, {1})"},
                             {Op::max, "fmaxf({0}, {1})"},
                             {Op::abs, "fabsf({0})"},
                             {Op::to_int, "{0} == {0} ? __float2int_rz({0}) : 0"}};
  for (const Op op : {Op::exp, Op::exp2, Op::log, Op::log2, Op::sqrt, Op::tanh, Op::floor, Op::ceil})
    reals[op] = fmt::format("{}f({{0}})", name_of(op));
  integers.insert(booleans.begin(), booleans.end());
  for (Dialect::Patterns* patterns : {&booleans, &integers, &reals})
    patterns->insert(comparisons.begin(), comparisons.end());

  Dialect::Patterns relaxed = {{Op::add, "{0} + {1}"}, {Op::sub, "{0} - {1}"}, {Op::mul, "{0} * {1}"}};
  if (problem.dtype != Format::f32 || problem.k_format != Format::f32 || problem.v_format != Format::f32) {
    relaxed.insert({{Op::tanh, "fast_tanh({0})"},
                    {Op::exp, "__expf({0})"},
                    {Op::exp2, "fast_exp2({0})"},
                    {Op::div, "__fdividef({0}, {1})"}});
  }
  return {{{Type::boolean, "bool"}, {Type::integer, "int"}, {Type::real, "float"}},
          "const {} {} = {};",
          "__uint_as_float({:#x})",
          {{Type::boolean, booleans}, {Type::integer, integers}, {Type::real, reals}},
          relaxed};
}

std::string_view skeleton(std::string_view name) {
  const auto files = embedded_cuda();
  const auto found = std::ranges::find(files, name, &EmbeddedFile::name);
  if (found == files.end()) fail("internal: there is no skeleton '{}'", name);
  return found->text;
}

std::string uppercase(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  return result;
}

}  // namespace

std::string format_type(Format format) { return uppercase(name_of(format)); }

Source::Source(const Context& context) : context_(&context), dialect_(make_dialect(context.problem)) {}

void Source::add_constant(std::string_view name, int value) {
  add(fmt::format("constexpr int {} = {};\n", name, value));
}
void Source::add_flag(std::string_view name, bool value) { add(fmt::format("constexpr bool {} = {};\n", name, value)); }

void Source::add_accessor(std::string_view name, const Argument& argument) {
  add(fmt::format("DEVICE {} {}(const Arguments& arguments) {{ return {}; }}\n",
                  argument.kind == Argument::Kind::size ? "i64" : "void*", name, word(argument)));
}

void Source::add_skeleton(std::string_view name) { add(fmt::format("\n{}", skeleton(name))); }

std::string Source::word(const Argument& argument) { return fmt::format("arguments.w{}", position(argument)); }

std::string Source::read(int tensor, Type type, const std::string& offset) {
  const TensorAccess& access = context_->tensors[static_cast<std::size_t>(tensor)];
  const std::string where = fmt::format("({}, {})", word(access.address), offset);
  if (type == Type::real) return fmt::format("read_float<{}>{}", uppercase(name_of(access.dtype)), where);
  if (type == Type::boolean && size_of(access.dtype) == 1) return "read_bool" + where;
  return fmt::format("read_int<{}>{}{}", name_of(access.dtype), where, type == Type::boolean ? " != 0" : "");
}

std::string Source::spell_leaf(Expr node, const std::vector<std::string>& indices) {
  if (node->op == Op::variable) return std::string(name_of(static_cast<Var>(node->index)));
  if (node->op == Op::param) return word({Argument::Kind::param, node->index}) + ".value";
  if (node->op == Op::extent) return size(Size::extent(node->index, static_cast<int>(node->value)));
  const TensorAccess& access = context_->tensors[static_cast<std::size_t>(node->index)];
  std::string offset = indices.empty() ? "0" : "";
  for (std::size_t axis = 0; axis < indices.size(); ++axis) {
    const std::string extent = size(access.extents[axis]);
    offset += fmt::format("{}clamped({}, {}) * {}", axis == 0 ? "" : " + ", indices[axis], extent,
                          size(access.strides[axis]));
  }
  return read(node->index, node->type, offset);
}

ExprPrinter Source::printer() {
  return {dialect_, [this](Expr node, const std::vector<std::string>& indices) { return spell_leaf(node, indices); }};
}

Step Source::finish(const std::string& name, const Size& grid, int threads, int shared_bytes) const {
  // The maps are aligned, which can cost the room of one more.
  constexpr std::size_t map_words = 16;
  const std::size_t most_arguments =
      most_parameter_words - (tensor_maps_.empty() ? 0 : (tensor_maps_.size() + 1) * map_words);
  if (arguments_.size() > most_arguments)
    unsupported("the spec's tensors need {} words of arguments, but a CUDA kernel takes {}", arguments_.size(),
                most_arguments);
  std::string fields;
  for (std::size_t i = 0; i < arguments_.size(); ++i) {
    const Argument& argument = arguments_[i];
    std::string type = argument.kind == Argument::Kind::size ? "i64" : "void*";
    if (argument.kind == Argument::Kind::param) {
      type = fmt::format(
          "Param<{}>",
          dialect_.types.at(context_->problem.definition->params[static_cast<std::size_t>(argument.index)].type));
    }
    fields += fmt::format("  {} w{};\n", type, i);
  }
  const std::string text = fmt::format(
      "{}\n// Generated from the spec. The launch description says what each argument is.\n\nstruct Arguments "
      "{{\n{}}};\n\n"
      "constexpr int threads = {};\nconstexpr int shared_bytes = {};\n{}",
      skeleton("basics.cuh"), fields, threads, shared_bytes, body_);
  return {name, text, arguments_, grid, threads, shared_bytes, tensor_maps_};
}

}  // namespace attnjit::cuda
