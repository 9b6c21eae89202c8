#pragma once

#include <string>

// What Apple's compiler rejects and clang allows. Each throws a `Fault` that says what, and where it can, where.

namespace attnjit::metal_emulator {

/// Finds pointers and references by their spacing, which must be clang-format's.
void lint_source(const std::string& source);
void lint_warnings(const std::string& log);
void lint_ir(const std::string& ir);

}  // namespace attnjit::metal_emulator
