#pragma once

#include <cstddef>
#include <vector>

#include "generator/analysis/mask_analysis.h"
#include "generator/kernel/program.h"

namespace attnjit {

/// Where a kernel finds an operand or a summary.
struct TensorAccess {
  Argument address;
  DType dtype;
  std::vector<Size> extents;
  std::vector<Size> strides;

  Size elements() const;
};

/// The extent of a summary's first axis.
Size count_groups(const Summary& summary);

/// One for each tensor that a `load` can name: the operands, then the summaries, for which it reserves workspace.
std::vector<TensorAccess> locate_tensors(const Problem& problem, const std::vector<Summary>& summaries,
                                         Program& program);

/// The position of `argument` in `arguments`, which gain it if it is new. So a kernel receives just what it reads.
std::size_t position_of(std::vector<Argument>& arguments, const Argument& argument);

}  // namespace attnjit
