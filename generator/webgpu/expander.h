#pragma once

#include <map>
#include <string>
#include <string_view>

namespace attnjit::webgpu {

using Variables = std::map<std::string, std::string, std::less<>>;

/// WGSL has no templates, and its compilers keep an array in registers only if every index is constant. So:
///
///   ${name}                              the variable's value
///   #if NAME, #elif NAME, #else, #end    a variable holds unless it is 0 or false
///   #unroll i COUNT, #end                a block for each `const i` below COUNT, which is a variable or a number
std::string expand(std::string_view text, const Variables& variables);

/// A file of templates/webgpu.
std::string_view template_text(std::string_view name);

}  // namespace attnjit::webgpu
