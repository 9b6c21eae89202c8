#pragma once

#include <vector>

#include "generator/gpu/platform.h"

namespace attnjit::hip {

/// For warps of 32 or 64 lanes, which AMD calls waves.
const gpu::Platform& platform(int warp_size);

/// `matrix`, and those that generator/gpu has for any platform.
template <int warp_size>
std::vector<const Family*> families();

}  // namespace attnjit::hip
