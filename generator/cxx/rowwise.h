#pragma once

#include "generator/cxx/language.h"
#include "generator/kernel/family.h"

namespace attnjit::cxx {

/// The most elements in a row that `append` writes.
int widest_row(const Geometry& geometry);

/// The one step of `append`, `compressor` or `merge`.
Program build_rowwise(const Language& language, const Request& request, int threads);

}  // namespace attnjit::cxx
