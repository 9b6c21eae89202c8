#pragma once

#include "generator/kernel/family.h"

namespace attnjit::webgpu {

/// Register-blocked products of tiles in workgroup memory, for any format, head size and strides.
const Family& tiled_family();
/// The cache is read straight into registers, for the few rows of decoding.
const Family& streaming_family();

}  // namespace attnjit::webgpu
