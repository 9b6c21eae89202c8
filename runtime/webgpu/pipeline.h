#pragma once

#include "runtime/backend.h"
#include "runtime/webgpu/queue.h"

namespace attnjit::webgpu {

/// A step's shader, bound as generator/webgpu/source.h describes. The stream is a `WGPUCommandEncoder`, or null to
/// submit at once.
std::shared_ptr<const LoadedKernel> make_pipeline(const std::shared_ptr<const Queue>& queue, const Step& step,
                                                  std::string_view wgsl);

}  // namespace attnjit::webgpu
