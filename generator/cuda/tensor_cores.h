#pragma once

#include <string>

#include "generator/cuda/source.h"

// What the families on tensor cores have in common.

namespace attnjit::cuda {

/// Of a tile in shared memory: see `SharedTile`.
inline constexpr int slab_columns = 64;
/// In doublings. Weights of up to 2^8 still suit f16.
inline constexpr int usual_reference_slack = 8;

/// Their tiles are copied from memory as they are stored, 16 bytes at a time.
std::string tensor_core_objection(const Problem& problem);

/// Adds tensor_cores.cuh and softmax.cuh.
void add_tensor_core_skeletons(Source& source, int reference_slack);

}  // namespace attnjit::cuda
