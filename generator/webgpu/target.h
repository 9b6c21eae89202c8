#pragma once

#include <string_view>

#include "generator/kernel/target.h"

namespace attnjit::webgpu {

// What every browser's device offers.
inline constexpr int guaranteed_buffers = 8;
inline constexpr int guaranteed_shared_bytes = 16384;
inline constexpr int guaranteed_threads = 256;

inline constexpr std::string_view software_architecture = "webgpu-software";

/// A device with the guaranteed limits. `lanes` is the least width of a subgroup, or 1 if there are none.
inline Target browser_target(bool subgroups) {
  return {.api = Target::Api::webgpu,
          .name = "WebGPU",
          .architecture = "webgpu",
          .workers = 128,
          .row_alignment = 16,
          .lanes = subgroups ? 4 : 1,
          .shared_bytes = guaranteed_shared_bytes,
          .buffers = guaranteed_buffers};
}

inline bool has_subgroups(const Target& target) { return target.lanes > 1; }
inline bool is_software(const Target& target) { return target.architecture == software_architecture; }

}  // namespace attnjit::webgpu
