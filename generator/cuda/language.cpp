#include "generator/cuda/language.h"

#include "generator/language/settings.h"
#include "support/errors.h"

namespace attnjit::cuda {
namespace {

// The intrinsics are never fused, so a mask rounds as its analysis assumed.
Dialect::Patterns exact_operations() {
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
  return reals;
}

}  // namespace

const cxx::Language& language() {
  static const cxx::Language cuda = {.name = "CUDA",
                                     .skeletons = embedded_cuda(),
                                     .extension = ".cuh",
                                     .function = "DEVICE",
                                     .constant = "constexpr",
                                     .arguments = "const Arguments&",
                                     .reference = "const {}&",
                                     .pointer = "{}*",
                                     .untyped = "void",
                                     .rows = "Rows<{0}>",
                                     .shuffle = "__shfl_sync(all_lanes, {}, lane)",
                                     .float_from_bits = "__uint_as_float({:#x})",
                                     .exact = exact_operations(),
                                     .approximate = {{Op::tanh, "fast_tanh({0})"},
                                                     {Op::exp, "__expf({0})"},
                                                     {Op::exp2, "fast_exp2({0})"},
                                                     {Op::div, "__fdividef({0}, {1})"}}};
  return cuda;
}

}  // namespace attnjit::cuda
