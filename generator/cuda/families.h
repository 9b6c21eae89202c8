#pragma once

#include "generator/kernel/family.h"

namespace attnjit::cuda {

/// Tensor cores through mma.sync, for f16 and bf16.
const Family& mma_family();
/// Plain f32 arithmetic, for any format, head size and strides.
const Family& portable_family();

}  // namespace attnjit::cuda
