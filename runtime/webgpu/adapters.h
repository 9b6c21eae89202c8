#pragma once

#include <vector>

#include "generator/kernel/target.h"
#include "runtime/webgpu/api.h"

namespace attnjit::webgpu {

/// Discrete GPUs first, and software last. They last as long as the process.
const std::vector<WGPUAdapter>& adapters();

/// What the generator may use of a device of this adapter.
Target describe_adapter(WGPUAdapter adapter, const WGPULimits& limits, bool subgroups);

/// With all of the adapter's limits, and with subgroups and timestamps if it has them.
Owned<WGPUDevice> request_device(WGPUAdapter adapter);

inline constexpr auto subgroup_feature = static_cast<WGPUFeatureName>(WGPUNativeFeature_Subgroup);

}  // namespace attnjit::webgpu
