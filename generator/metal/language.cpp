#include "generator/metal/language.h"

#include "generator/language/settings.h"
#include "support/errors.h"

namespace attnjit::metal {
namespace {

// A function's plain name would follow the options that an app compiles with.
Dialect::Patterns exact_operations() {
  Dialect::Patterns patterns = {{Op::add, "{0} + {1}"},
                                {Op::sub, "{0} - {1}"},
                                {Op::mul, "{0} * {1}"},
                                {Op::div, "{0} / {1}"},
                                {Op::pow, "precise::pow({0}, {1})"},
                                {Op::min, "precise::fmin({0}, {1})"},
                                {Op::max, "precise::fmax({0}, {1})"},
                                {Op::abs, "precise::fabs({0})"},
                                {Op::to_int, "saturated_int({0})"}};
  for (const Op op : {Op::exp, Op::exp2, Op::log, Op::log2, Op::sqrt, Op::tanh, Op::sin, Op::cos, Op::floor, Op::ceil})
    patterns[op] = fmt::format("precise::{}({{0}})", name_of(op));
  return patterns;
}

}  // namespace

const cxx::Language& language() {
  static const cxx::Language metal = {.name = "Metal",
                                      .skeletons = embedded_metal(),
                                      .extension = ".metal",
                                      .function = "INLINED",
                                      .constant = "constant constexpr",
                                      .arguments = "constant Arguments&",
                                      .reference = "const thread {}&",
                                      .pointer = "device {}*",
                                      .untyped = "u8",
                                      .rows = "Rows<{0}, {1}>",
                                      .float_from_bits = "as_type<float>({:#x}u)",
                                      .exact = exact_operations(),
                                      .approximate = {{Op::tanh, "fast_tanh({0})"},
                                                      {Op::exp, "fast::exp({0})"},
                                                      {Op::exp2, "fast::exp2({0})"},
                                                      {Op::div, "fast::divide({0}, {1})"}}};
  return metal;
}

}  // namespace attnjit::metal
