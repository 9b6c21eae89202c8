#pragma once

#include <string_view>

#include "generator/kernel/target.h"

namespace attnjit::metal {

/// Of Metal's GPU families, in which the M1 is Apple7 and the M5 Apple10.
inline constexpr int first_gpu_family = 7;
inline constexpr int first_tensor_family = 10;

/// A typical GPU of the family, such as "apple9". With `metal4`, as in "apple10-metal4", its system has matmul2d.
Target make_target(int gpu_family, bool metal4);
/// Reads an architecture's name.
Target parse_target(std::string_view architecture);
/// Whether its kernels are in Metal 4.0 rather than 3.2.
bool uses_metal4(const Target& target);

}  // namespace attnjit::metal
