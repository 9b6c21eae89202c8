#pragma once

#include <functional>
#include <string>

#include "generator/cuda/source.h"
#include "generator/kernel/tiling.h"

// The steps around every CUDA family's kernel: summaries and the schedule before it, and the merge after it.

namespace attnjit::cuda {

struct AttentionShape {
  RowTile rows;
  int tile_keys;
  int threads;
  int shared_bytes;
};

/// `split`: how many blocks for each multiprocessor the keys are spread over, or 0 never to split them.
/// `part_keys`: if not 0, a tile's keys are cut every so many instead, whatever else is in the batch.
std::vector<Knob> splitting_knobs(const Request& request);

/// `add_kernel` adds the family's constants and skeletons, whose entry point is `name`.
Program build_attention(const Request& request, const Config& config, const std::string& name,
                        const AttentionShape& shape, const std::function<void(Source&)>& add_kernel);

}  // namespace attnjit::cuda
