#pragma once

#include "generator/kernel/family.h"

namespace attnjit::cuda {

/// Hopper's asynchronous tensor cores and copy engine, for f16 and bf16 with values of up to 256 columns.
const Family& wgmma_family();
/// The same for values of up to 512 columns, as in MLA.
const Family& wide_wgmma_family();
/// Tensor cores through mma.sync, for f16 and bf16.
const Family& mma_family();
/// Plain f32 arithmetic, for any format, head size and strides.
const Family& portable_family();

}  // namespace attnjit::cuda
