#pragma once

#include <string>
#include <string_view>

namespace attnjit {

/// Makes any bytes plain text in HTML or SVG. What XML forbids becomes U+FFFD.
std::string escape(std::string_view text);

}  // namespace attnjit
