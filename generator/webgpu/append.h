#pragma once

#include "generator/kernel/context.h"

namespace attnjit::webgpu {

/// One step for each cache, so that each has few bindings.
void add_append_steps(Context& context, int threads);

}  // namespace attnjit::webgpu
