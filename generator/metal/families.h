#pragma once

#include <vector>

#include "generator/gpu/platform.h"

namespace attnjit::metal {

const gpu::Platform& platform();

/// Those below, `rowwise`, `portable_backward` and `weights`. Ties go to the earlier.
std::vector<const Family*> families();

/// The kernel of a fill step.
std::string fill_source();

/// Metal 4's matmul2d, on the neural accelerators of the M5 and later.
const Family& tensor_family();
/// 8x8 SIMD-group matrices.
const Family& simdgroup_family();
/// Reads the cache in place and reduces across lanes, for the few rows of decoding.
const Family& vector_family();
/// Plain f32 arithmetic, for any head size.
const Family& portable_family();
/// Several passes on SIMD-group matrices, for `normalize = sparsemax`.
const Family& sparsemax_family();
/// Scores on SIMD-group matrices, and a top-k in threadgroup memory.
const Family& indexer_family();
/// The backward pass on 8x8 SIMD-group matrices.
const Family& simdgroup_backward_family();

}  // namespace attnjit::metal
