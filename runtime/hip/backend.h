#pragma once

#include "runtime/backend/backend.h"

namespace attnjit::hip {

/// Zero where there is no working runtime.
int device_count();
/// Whether the back end has kernels for its architecture.
bool is_known(int ordinal);
Target describe_device(int ordinal);
std::shared_ptr<const Backend> open_backend(int ordinal);

}  // namespace attnjit::hip
