#pragma once

#include <doctest/doctest.h>

#include "generator/cuda/families.h"
#include "generator/hip/families.h"
#include "generator/metal/families.h"
#include "generator/webgpu/families.h"
#include "runtime/device_state.h"
#include "tests/support/helpers.h"

namespace attnjit::test {

/// That of the device under test.
inline const gpu::Platform& platform() {
  const Target& target = device().state()->backend->target();
  REQUIRE(target.api != Target::Api::cpu);
  return target.api == Target::Api::cuda    ? cuda::platform()
         : target.api == Target::Api::hip   ? hip::platform(target.warp_size)
         : target.api == Target::Api::metal ? metal::platform()
                                            : webgpu::platform();
}

inline bool is_wgsl() { return &platform() == &webgpu::platform(); }

}  // namespace attnjit::test
