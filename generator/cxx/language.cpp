#include "generator/cxx/language.h"

namespace attnjit::cxx {

Dialect dialect_of(const Language& language, const Problem& problem) {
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
  Dialect::Patterns reals = language.exact;
  integers.insert(booleans.begin(), booleans.end());
  for (Dialect::Patterns* patterns : {&booleans, &integers, &reals})
    patterns->insert(comparisons.begin(), comparisons.end());

  Dialect::Patterns relaxed = {{Op::add, "{0} + {1}"}, {Op::sub, "{0} - {1}"}, {Op::mul, "{0} * {1}"}};
  if (problem.operand_format() != Format::f32) relaxed.insert(language.approximate.begin(), language.approximate.end());
  return {{{Type::boolean, "bool"}, {Type::integer, "int"}, {Type::real, "float"}},
          "const {} {} = {};",
          std::string(language.float_from_bits),
          {{Type::boolean, booleans}, {Type::integer, integers}, {Type::real, reals}},
          relaxed};
}

}  // namespace attnjit::cxx
