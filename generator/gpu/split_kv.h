#pragma once

#include <vector>

#include "generator/kernel/family.h"
#include "generator/kernel/tiling.h"

// Split-KV (split-K, or flash-decoding) divides the keys of a tile among several work items. A schedule step lays out
// the work on the device, where the lengths are; the host knows only these bounds.

namespace attnjit::gpu {

/// `split`: how many equal loads for each multiprocessor the keys are cut into, or 0 never to split them.
/// `part_keys`: if not 0, a tile's keys are cut every so many instead, whatever else is in the batch.
std::vector<Knob> split_kv_knobs(const Request& request);

/// The same for a kernel whose rows need all their keys at once.
inline std::vector<Knob> unsplit_knobs() { return {{"split", {0}, 0, 0}, {"part_keys", {0}, 0, 0}}; }

struct SplitKv {
  static constexpr int least_keys = 256;
  static constexpr int most_fixed_splits = 16;

  SplitKv(const Request& request, const Config& config, const Tiling& tiling, int tile_keys);

  bool enabled;
  int fixed_keys;
  int loads;
  Size step_tiles;  ///< Key tiles in a step of the schedule's line. It is 1 unless the line would outgrow an int.
  Size scheduled;   ///< 1 or 0.
  Size blocks;      ///< Of a scheduled launch: one for each load, or each split of a fixed length.
  Size slots;       ///< For partial results.
};

}  // namespace attnjit::gpu
