#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "generator/kernel/context.h"

namespace attnjit::gpu {

class Source;

/// What the step drivers know of a GPU back end.
struct Platform {
  std::string_view name;
  std::string_view folder;     ///< Of templates/. It holds the `platform.h` of a C++ platform.
  std::string_view skeletons;  ///< The path of the skeleton `{}`, among those that every platform has.
  std::unique_ptr<Source> (*make_source)(const Platform&, const Context&);
  int warp_size = 32;
  int chunk_size = 1;              ///< Rows are loaded and stored so many elements at a time.
  int most_helper_threads = 1024;  ///< Of the steps around a family's kernel.
  /// The keys and values that should stay in the L2 cache while their heads run, or 0 to run all heads together.
  std::int64_t resident_bytes = 0;
  int least_workspace_bytes = 0;
  bool has_dynamic_shared = true;  ///< Whether a launch provides `DYNAMIC_SHARED`.
  /// Its kernels read an additive mask only in partial tiles, so a tile is full only where that is zero.
  bool skips_zero_biases = false;
  bool has_pointers = true;      ///< Whether a kernel can choose between two buffers as it runs.
  bool adds_atomically = false;  ///< Whether its `add_to` is atomic.
};

}  // namespace attnjit::gpu
