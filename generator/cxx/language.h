#pragma once

#include <span>
#include <string_view>

#include "generator/expr/printer.h"
#include "generator/problem/problem.h"
#include "support/embedded.h"

namespace attnjit::cxx {

/// A GPU's flavour of C++. Its skeletons include `basics`, `work`, `output`, `summarise`, `schedule` and `merge`.
struct Language {
  std::string_view name;
  std::span<const EmbeddedFile> skeletons;
  std::string_view extension;
  std::string_view function;   ///< What precedes an inline function.
  std::string_view constant;   ///< What precedes a constant outside any function.
  std::string_view arguments;  ///< The type through which a function reads the kernel's arguments.
  std::string_view reference;  ///< To a thread's own constant of the type `{}`.
  std::string_view pointer;    ///< To a `{}` in device memory.
  std::string_view untyped;    ///< What an address among the arguments points to.
  std::string_view rows;       ///< The accessor of a tensor of the format `{0}`; `{1}` tells whether it is aligned.
  std::string_view shuffle{};  ///< The value `{}` of the lane `lane`. Empty if the skeletons share no `MaskKey`.
  std::string_view float_from_bits;
  Dialect::Patterns exact;        ///< The operations on floats, but for comparisons. They must never be fused.
  Dialect::Patterns approximate;  ///< For scores, unless q, k and v are all f32.
};

Dialect dialect_of(const Language& language, const Problem& problem);

}  // namespace attnjit::cxx
