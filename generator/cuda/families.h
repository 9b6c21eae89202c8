#pragma once

#include <vector>

#include "generator/gpu/platform.h"

namespace attnjit::cuda {

const gpu::Platform& platform();

/// Those below, an indexer on mma.sync, and those that generator/gpu has for any platform. Ties go to the earlier.
std::vector<const Family*> families();

/// Hopper's wgmma and TMA, for f16 and bf16 with values of up to 256 columns.
const Family& wgmma_family();
/// The same for values of up to 512 columns, as in MLA.
const Family& wide_wgmma_family();
/// Tensor cores through mma.sync, for f16 and bf16.
const Family& mma_family();
/// The backward pass on each of the two.
const Family& wgmma_backward_family();
const Family& mma_backward_family();

}  // namespace attnjit::cuda
