#include "generator/gpu/cxx_source.h"

#include <cctype>

#include <fmt/ranges.h>

#include "generator/language/settings.h"
#include "support/errors.h"
#include "support/text.h"

namespace attnjit::gpu {
namespace {

char to_upper(char c) { return static_cast<char>(std::toupper(static_cast<unsigned char>(c))); }

std::string format_name(std::string_view name) {
  std::string camel_case;
  for (const std::string& part : split(name, '_')) camel_case += to_upper(part[0]) + part.substr(1);
  return camel_case + "Format";
}

Dialect make_dialect() {
  Dialect::Patterns booleans = {{Op::bit_not, "!{0}"}};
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
  // These are never fused, so a mask rounds as its analysis assumed.
  Dialect::Patterns reals = {{Op::add, "rounded_add({0}, {1})"},   {Op::sub, "rounded_sub({0}, {1})"},
                             {Op::mul, "rounded_mul({0}, {1})"},   {Op::div, "{0} / {1}"},
                             {Op::pow, "precise::pow({0}, {1})"},  {Op::min, "precise::fmin({0}, {1})"},
                             {Op::max, "precise::fmax({0}, {1})"}, {Op::abs, "precise::fabs({0})"},
                             {Op::to_int, "saturated_int({0})"}};
  for (const Op op : {Op::exp, Op::exp2, Op::log, Op::log2, Op::sqrt, Op::tanh, Op::sin, Op::cos, Op::floor, Op::ceil})
    reals[op] = fmt::format("precise::{}({{0}})", name_of(op));
  for (Dialect::Patterns* patterns : {&booleans, &integers, &reals}) {
    patterns->insert({{Op::eq, "{0} == {1}"},
                      {Op::lt, "{0} < {1}"},
                      {Op::le, "{0} <= {1}"},
                      {Op::select, "{0} ? {1} : {2}"},
                      {Op::bit_and, "{0} & {1}"},
                      {Op::bit_or, "{0} | {1}"},
                      {Op::bit_xor, "{0} ^ {1}"}});
  }
  return {.types = {{Type::boolean, "bool"}, {Type::integer, "int"}, {Type::real, "float"}},
          .declaration = "const {} {} = {};",
          .float_from_bits = "bits_as_float({:#x}u)",
          .operations = {{Type::boolean, booleans}, {Type::integer, integers}, {Type::real, reals}},
          .relaxed = {{Op::add, "{0} + {1}"}, {Op::sub, "{0} - {1}"}, {Op::mul, "{0} * {1}"}}};
}

class CxxSource final : public Source {
 public:
  CxxSource(const Platform& platform, const Context& context) : Source(platform, cxx(), context) {}

  /// `NAME_rows`, `NAME_is_aligned` and `NameFormat`. An absent tensor's rows are null, and the skeletons never use
  /// them.
  void add_rows(std::string_view name, int operand) override {
    const bool is_present = operand >= 0 && problem().operand(operand).present;
    const bool is_aligned = is_present && problem().operand(operand).stride_class == StrideClass::aligned;
    const std::string format = format_name(name);
    add_format(name, is_present ? format_of(operand) : problem().dtype);
    add_flag(fmt::format("{}_is_aligned", name), is_aligned);
    std::vector<std::string> fields;
    if (is_present) {
      const TensorAccess& access = context().tensor(operand);
      fields.push_back(fmt::format("reinterpret_cast<GLOBAL {}::Stored*>({})", format, word(access.address)));
      std::vector<Size> strides = row_strides(problem().operand(operand), access);
      if (is_aligned && problem().operand(operand).has_rows()) strides.back() = 1;
      for (const Size& stride : strides) fields.push_back(stride == 0 ? "0" : stride == 1 ? "1" : size(stride));
    }
    add_function(fmt::format("Rows<{}>", format), fmt::format("{}_rows", name), {},
                 fmt::format("{{{}}}", fmt::join(fields, ", ")));
  }

  void add_format(std::string_view name, Format format) override {
    add(fmt::format("using {} = {};\n", format_name(name), format_type(format)));
  }

  void add_writer(std::string_view name, int operand) override {
    add_function("void", name, {"i64 offset", "float value"},
                 fmt::format("write_float<{}>({}, offset, value)", format_type(format_of(operand)),
                             word(context().tensor(operand).address)));
  }

  std::string read(int tensor, Type type, const std::string& offset) override {
    const TensorAccess& access = context().tensor(tensor);
    const std::string where = fmt::format("({}, {})", word(access.address), offset);
    if (type == Type::real) return fmt::format("read_float<{}>{}", format_type(float_format(access.dtype)), where);
    if (type == Type::boolean && size_of(access.dtype) == 1) return "read_bool" + where;
    return fmt::format("read_int<{}>{}{}", name_of(access.dtype), where, type == Type::boolean ? " != 0" : "");
  }

 private:
  std::string argument_type(const Argument& argument) const override {
    if (argument.kind == Argument::Kind::size) return "i64";
    if (argument.kind != Argument::Kind::param) return std::string(cxx().address_type);
    return fmt::format("Param<{}>",
                       type_name(problem().definition->params[static_cast<std::size_t>(argument.index)].type));
  }

  std::string assemble(const Step& step) override {
    // Tensor maps are aligned, which can cost the room of one more.
    constexpr std::size_t most_words = 512;
    constexpr std::size_t map_words = 16;
    const std::size_t most = most_words - (tensor_maps.empty() ? 0 : (tensor_maps.size() + 1) * map_words);
    if (arguments().size() > most) {
      unsupported("the spec's tensors need {} words of arguments, but a {} kernel takes {}", arguments().size(),
                  platform().name, most);
    }
    return text_after(
        fmt::format("#include \"gpu/formats.h\"\n{}#define ENTRY_POINT {}\nCONSTEXPR int threads = {};\n"
                    "CONSTEXPR int shared_bytes = {};\n",
                    declare_arguments(), step.name, step.threads, step.shared_bytes));
  }
};

}  // namespace

const Language& cxx() {
  static const Language language = {.dialect = make_dialect(),
                                    .approximate = {{Op::tanh, "fast_tanh({0})"},
                                                    {Op::exp, "fast::exp({0})"},
                                                    {Op::exp2, "fast::exp2({0})"},
                                                    {Op::div, "fast::divide({0}, {1})"}},
                                    .size_type = "i64",
                                    .array_type = "Array<{}, {}>",
                                    .aggregate = "{{{1}}}",
                                    .variable = "{} {}",
                                    .record_parameter = "const THREAD {}& {}",
                                    .field_end = ";",
                                    .constant = "CONSTEXPR {} {} = {};",
                                    .function = "INLINE {} {}({})",
                                    .arguments_parameter = "CONSTANT Arguments& arguments",
                                    .address_type = "GLOBAL u8*",
                                    .param = "{}.value",
                                    .line_marker = "\n#line {} \"{}\"\n"};
  return language;
}

std::unique_ptr<Source> make_cxx_source(const Platform& platform, const Context& context) {
  return std::make_unique<CxxSource>(platform, context);
}

std::string format_type(Format format) {
  std::string name(name_of(format));
  for (char& c : name) c = to_upper(c);
  return name;
}

}  // namespace attnjit::gpu
