#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "generator/language/source.h"

namespace attnjit {

struct Token {
  /// Keywords are symbols; `&&`, `||` and `!` arrive as `and`, `or` and `not`.
  enum class Kind : std::uint8_t { name, integer, real, symbol, line_end, file_end };

  Kind kind = Kind::file_end;
  std::string_view text{};
  Location where{};
  double value = 0;

  bool is(std::string_view symbol) const { return kind == Kind::symbol && text == symbol; }
};

/// Ends with `line_end` and `file_end`. There is no `line_end` inside brackets.
std::vector<Token> tokenize(const Source& source);

}  // namespace attnjit
