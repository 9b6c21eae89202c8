#pragma once

#include <string>

#include "generator/problem/problem.h"

namespace attnjit::cuda {

/// Overloads of `multiply_async` for a 64-row product of `columns` columns, with the left operand in shared memory and
/// in registers. Inline assembly must name each register, which no template can do.
std::string wgmma_functions(Format format, int columns);

}  // namespace attnjit::cuda
