#include "generator/webgpu/dialect.h"

#include <fmt/format.h>

namespace attnjit::webgpu {
namespace {

Dialect make_dialect() {
  const Dialect::Patterns plain = {{Op::add, "{0} + {1}"},     {Op::sub, "{0} - {1}"},
                                   {Op::mul, "{0} * {1}"},     {Op::div, "{0} / {1}"},
                                   {Op::min, "min({0}, {1})"}, {Op::max, "max({0}, {1})"},
                                   {Op::abs, "abs({0})"},      {Op::eq, "{0} == {1}"},
                                   {Op::lt, "{0} < {1}"},      {Op::le, "{0} <= {1}"},
                                   {Op::bit_and, "{0} & {1}"}, {Op::bit_or, "{0} | {1}"},
                                   {Op::to_float, "f32({0})"}, {Op::select, "select({2}, {1}, {0})"}};
  Dialect::Patterns booleans = {
      {Op::bit_xor, "{0} != {1}"}, {Op::bit_not, "!{0}"}, {Op::lt, "!{0} & {1}"}, {Op::le, "!{0} | {1}"}};
  Dialect::Patterns integers = {{Op::floor_div, "floor_div({0}, {1})"},
                                {Op::mod, "floor_mod({0}, {1})"},
                                {Op::bit_xor, "{0} ^ {1}"},
                                {Op::bit_not, "~{0}"},
                                {Op::shl, "shift_left({0}, {1})"},
                                {Op::shr, "shift_right({0}, {1})"}};
  Dialect::Patterns reals = {{Op::div, "divide({0}, {1})"},     {Op::pow, "power({0}, {1})"},
                             {Op::min, "min_number({0}, {1})"}, {Op::max, "max_number({0}, {1})"},
                             {Op::sin, "cos_and_sin({0}).y"},   {Op::cos, "cos_and_sin({0}).x"},
                             {Op::tanh, "accurate_tanh({0})"},  {Op::to_int, "to_int({0})"}};
  for (const Op op : {Op::eq, Op::lt, Op::le})
    reals[op] = fmt::format("are_numbers({{0}}, {{1}}) & ({})", plain.at(op));
  for (const Op op : {Op::exp, Op::exp2, Op::log, Op::log2, Op::sqrt, Op::floor, Op::ceil})
    reals[op] = fmt::format("{}({{0}})", name_of(op));
  for (Dialect::Patterns* patterns : {&booleans, &integers, &reals}) patterns->insert(plain.begin(), plain.end());
  return {{{Type::boolean, "bool"}, {Type::integer, "i32"}, {Type::real, "f32"}},
          "let {1}: {0} = {2};",
          "from_bits({:#x}u)",
          {{Type::boolean, booleans}, {Type::integer, integers}, {Type::real, reals}},
          {{Op::div, plain.at(Op::div)}}};
}

}  // namespace

const Dialect& wgsl_dialect() {
  static const Dialect dialect = make_dialect();
  return dialect;
}

}  // namespace attnjit::webgpu
