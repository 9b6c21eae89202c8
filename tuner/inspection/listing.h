#pragma once

#include <string>

#include "generator/kernel/program.h"

namespace attnjit {

/// The source of each of the program's kernels, under its name.
std::string listing_of(const Program& program);

}  // namespace attnjit
