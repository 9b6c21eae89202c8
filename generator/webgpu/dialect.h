#pragma once

#include "generator/expr/printer.h"

namespace attnjit::webgpu {

/// In the words of basics.wgsl.
const Dialect& wgsl_dialect();

}  // namespace attnjit::webgpu
