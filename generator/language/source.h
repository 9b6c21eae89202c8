#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace attnjit {

inline constexpr std::size_t max_source_bytes = std::size_t{1} << 20;

/// A spec's text as UTF-8, without a byte-order mark.
struct Source {
  Source(std::string source_name, std::string_view bytes);

  std::string name;
  std::string text;
};

struct Location {
  const Source* source = nullptr;
  std::size_t offset = 0;
};

/// "file:line:column: error: message", then the line and a caret.
std::string diagnostic(Location where, std::string_view message);

[[noreturn]] void reject_at(Location where, std::string_view message);

}  // namespace attnjit
