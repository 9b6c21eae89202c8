#pragma once

#include "generator/cuda/wgmma_blocking.h"

namespace attnjit::cuda {

/// A multiprocessor's cycles for one row and one key, on an H100.
double wgmma_cost(const Request& request, const WarpgroupBlocking& blocking);

}  // namespace attnjit::cuda
