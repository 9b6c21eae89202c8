#pragma once

#include "generator/kernel/family.h"

namespace attnjit::metal {

/// Metal 4's matmul2d, on the neural accelerators of the M5 and later.
const Family& tensor_family();
/// 8x8 SIMD-group matrices.
const Family& simdgroup_family();
/// Reads the cache in place and reduces across lanes, for the few rows of decoding.
const Family& vector_family();
/// Plain f32 arithmetic, for any head size.
const Family& portable_family();

}  // namespace attnjit::metal
