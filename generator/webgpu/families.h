#pragma once

#include <vector>

#include "generator/gpu/platform.h"

namespace attnjit::webgpu {

const gpu::Platform& platform();

/// Ties go to the earlier.
std::vector<const Family*> families();

/// Register-blocked products of tiles in workgroup memory, for any format, head size and strides.
const Family& tiled_family();
/// The cache is read straight into registers, for the few rows of decoding.
const Family& streaming_family();
/// A thread scores each key of a tile, and a radix select keeps the best.
const Family& indexer_family();
/// Several sweeps over the keys, none of which stores a score.
const Family& sparsemax_family();
const Family& weights_family();
/// `append`, `compressor` and `merge`.
const Family& rowwise_family();
/// `portable_backward`, within a browser's limits.
const Family& backward_family();

}  // namespace attnjit::webgpu
