#pragma once

#include <memory>
#include <string_view>

#include "runtime/driver/backend.h"

namespace attnjit::cuda {

std::shared_ptr<const LoadedKernel> load_kernel(SharedContext context, const Step& step, std::string_view cubin);

}  // namespace attnjit::cuda
