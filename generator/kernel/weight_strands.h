#pragma once

#include "generator/kernel/family.h"
#include "generator/kernel/tiling.h"

namespace attnjit {

/// The work items of `kind = weights`. A sequence's token tiles are dealt in turn to `count` strands. An item takes one
/// strand and one head tile, and sums its weights by key in the workspace. A last step adds the strands in order, so
/// `key_totals` needs no atomics, is repeatable, and takes memory that is linear in the keys.
///
/// Item `(b * count + strand) * head_tiles + head_tile` has the item's number times its heads as its first row of sums.
struct WeightStrands {
  /// Reserves the sums, and aims at `wanted_items`.
  WeightStrands(const Request& request, const Tiling& tiling, int wanted_items, Program& program);

  Size count;
  Size items;
  Size sums;  ///< Their offset in the workspace: f32 `[batch, count, heads, keys]`.
};

}  // namespace attnjit
