#pragma once

#include <string>

#include "generator/kernel/size.h"

// `append`, `compressor` and `merge` compute rows that know nothing of each other.

namespace attnjit {

/// For the families that run just these kinds.
std::string rowwise_objection(const Problem& problem);

/// The new tokens, the blocks of all sequences, or the rows of `out`.
Size count_rows(const Problem& problem);

/// About how many input values one row takes.
double elements_in_row(const Problem& problem);

}  // namespace attnjit
