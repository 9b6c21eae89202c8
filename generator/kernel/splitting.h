#pragma once

#include <vector>

#include "generator/kernel/family.h"
#include "generator/kernel/tiling.h"

// How a GPU divides the keys of a tile among several work items. A schedule step decides that on the device, where the
// lengths are; the host knows only these bounds.

namespace attnjit {

/// `split`: how many work items for each multiprocessor the keys are spread over, or 0 never to split them.
/// `part_keys`: if not 0, a tile's keys are cut every so many instead, whatever else is in the batch.
std::vector<Knob> splitting_knobs(const Request& request);

struct Splitting {
  static constexpr int least_part_keys = 256;
  static constexpr int most_fixed_parts = 16;

  Splitting(const Request& request, const Config& config, const Tiling& tiling);

  bool enabled;
  int fixed_keys;
  int wanted_parts;
  Size scheduled;  ///< 1 or 0.
  Size parts;      ///< Of all token tiles together.
  Size slots;      ///< Those parts that leave a partial result.
};

}  // namespace attnjit
