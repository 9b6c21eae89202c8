#pragma once

#include "generator/cuda/source.h"

namespace attnjit::cuda {

/// Prints the problem's dims and formats, and its hooks as inline functions. What depends only on the sequence, or only
/// on the row, is computed once into a `Sequence` or a `Row`.
void add_hooks(Source& source);

/// Prints the function `ACCESSOR_rows`. An absent tensor gets null rows, which the skeletons never use.
void add_rows(Source& source, std::string_view accessor, std::string_view name, Format format);

}  // namespace attnjit::cuda
