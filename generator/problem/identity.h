#pragma once

#include <string>

#include "generator/problem/problem.h"

// How a tuning database names a problem. Stored records depend on both spellings, so neither may change.

namespace attnjit {

/// A digest of what the spec means for these dims. Names, comments, spacing and the order of statements do not count.
std::string meaning_of(const Problem& problem);

/// The dims, types, layouts and stride classes, as readable text.
std::string dims_of(const Problem& problem);

}  // namespace attnjit
