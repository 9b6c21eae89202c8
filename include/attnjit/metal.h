#pragma once

#include "attnjit/device.h"

// On Metal, a view's `data` and the workspace are each an `id<MTLBuffer>`. A launch's `stream` is an
// `id<MTLCommandBuffer>` with no open encoder, which the caller commits, or null for the library's own queue.

namespace attnjit {

/// Opens the caller's `id<MTLDevice>`, and retains it.
Device adopt_metal_device(void* device, const DeviceOptions& options = {});

}  // namespace attnjit
