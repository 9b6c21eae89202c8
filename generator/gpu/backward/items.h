#pragma once

#include "generator/gpu/backward/sweep.h"
#include "generator/gpu/source.h"
#include "generator/kernel/tensor_sums.h"
#include "generator/kernel/tiling.h"

namespace attnjit::gpu {

Tiling side_tiling(const Problem& problem, Side side, int tile);

/// The work items of a step: each tile of each head of one side. A ragged batch counts as one sequence. An item is a
/// strand of its own, unless there are fewer strands: the step then runs in rounds.
struct Items {
  Items(const Problem& problem, Side owned, int tile);

  /// For templates/gpu/backward/item.h.
  void add_names(Source& source) const;
  Step finish(Source& source, const std::string& name, int threads, int shared_bytes = 0) const;

  Side side;
  Tiling tiling;
  int section_heads;  ///< So many run together. They share the walked tiles through the L2 cache.
  PerStrandAxis<Size> counts, strands;
};

}  // namespace attnjit::gpu
