#pragma once

#include <set>
#include <string>

#include "generator/problem/problem.h"

namespace attnjit::cuda {

/// `wgmma_ABt` and `wgmma_AB`, for results of 64 rows by `abt_columns` and by each of `ab_columns`.
/// Inline assembly must name each register, which no template can do.
std::string wgmma_functions(Format abt_format, int abt_columns, Format ab_format, const std::set<int>& ab_columns);
/// `wgmma_AtB`, with both operands in shared memory.
std::string wgmma_atb_function(Format format, int columns);

}  // namespace attnjit::cuda
