#pragma once

#include <functional>
#include <string>

#include "generator/cuda/source.h"
#include "generator/kernel/splitting.h"

// The steps around every CUDA family's kernel: summaries and the schedule before it, and the merge after it.

namespace attnjit::cuda {

struct AttentionShape {
  RowTile rows;
  int tile_keys;
  int threads;
  int shared_bytes;
  bool is_persistent = false;  ///< One block for each multiprocessor draws work items until there are none.
};

/// `add_kernel` adds the family's constants and skeletons, whose entry point is `name`.
Program build_attention(const Request& request, const Config& config, const std::string& name,
                        const AttentionShape& shape, const std::function<void(Source&)>& add_kernel);

}  // namespace attnjit::cuda
