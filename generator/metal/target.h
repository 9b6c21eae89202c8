#pragma once

#include <string_view>

#include "generator/kernel/target.h"

namespace attnjit::metal {

/// Of Metal's GPU families, in which the M1 is Apple7 and the M5 Apple10.
inline constexpr int first_gpu_family = 7;
inline constexpr int first_accelerated_family = 10;

/// A typical GPU of the family. With `metal4`, its system has matmul2d. Tuning records are kept by architecture, which
/// is "apple10-metal4" where matmul2d reaches neural accelerators, and else the family alone, such as "apple9".
Target make_target(int gpu_family, bool metal4);
/// Reads "apple7" to "apple10", each with or without "-metal4".
Target parse_target(std::string_view name);
bool has_neural_accelerators(const Target& target);

}  // namespace attnjit::metal
