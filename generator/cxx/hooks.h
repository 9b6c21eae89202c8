#pragma once

#include "generator/cxx/source.h"

namespace attnjit::cxx {

/// The function `{accessor}_rows`. An absent tensor gets a null accessor, which the skeletons never use.
void add_rows(Source& source, std::string_view accessor, std::string_view name, Format format);

/// Prints the problem's dims and formats, and its hooks as inline functions. What depends only on the sequence, or only
/// on the row, is computed once into a `Sequence` or a `Row`.
void add_hooks(Source& source);

}  // namespace attnjit::cxx
