#pragma once

#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

#include "generator/kernel/target.h"

namespace attnjit::hip {

/// An instruction that adds the product of two 16 x 16 matrices, A and B, to one of f32 sums. Lane `l` is in group
/// `l / 16`, and holds elements of row `l % 16` of A, and of that column of B and of the sums.
struct MatrixUnit {
  std::string_view f16, bf16;  ///< The compiler's builtins, after `__builtin_amdgcn_`.
  std::string_view modifiers;  ///< Their further arguments.
  int operand_elements;        ///< Of A or B in each lane. With 16, both groups hold the same.
  /// Sum `e` of a lane of group `g` is in row `g * group_stride + e * element_stride`.
  int group_stride, element_stride;
  int cycles;                       ///< That a multiprocessor takes for one.
  bool flushes_subnormals = false;  ///< In A and B.
};

/// What a generation of AMD's GPUs has in common. A multiprocessor is a compute unit of GCN or CDNA, or a workgroup
/// processor of RDNA, and has four SIMDs.
struct Architecture {
  std::vector<std::string_view> names;
  int warp_size;
  int multiprocessors;  ///< Of its largest GPU.
  int block_shared_kib, multiprocessor_shared_kib;
  int simd_registers;       ///< For each lane, which the resident warps divide.
  std::size_t cache_bytes;  ///< Of the Infinity Cache, or else the L2.
  std::optional<MatrixUnit> matrix_unit{};
};

std::string list_architectures();
/// Null for one that the back end does not know. `name` may go on with features, as in "gfx942:sramecc+:xnack-".
const Architecture* find_architecture(std::string_view name);
const Architecture& architecture_of(const Target& target);

/// A typical GPU of the architecture. Its kernels run with any features.
Target make_target(std::string_view name);

}  // namespace attnjit::hip
