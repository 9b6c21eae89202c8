#pragma once

#include <set>
#include <string>

#include "generator/problem/problem.h"

namespace attnjit::cuda {

/// `multiply_keys_async` and `multiply_values_async`: products of 64 rows by `keys` and by each of `value_columns`.
/// Inline assembly must name each register, which no template can do.
std::string wgmma_functions(Format key_format, int keys, Format value_format, const std::set<int>& value_columns);

}  // namespace attnjit::cuda
