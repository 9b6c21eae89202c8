#pragma once

#include "generator/problem/hooks.h"

namespace attnjit {

/// Engines free the pages behind a window, and leave padding unwritten. A NaN among those values would survive its
/// weight of zero, so this raises `first_key` to the first key that the mask lets any query of the sequence see.
/// It changes nothing where the mask puts no lower limit on a key's position.
void skip_keys_behind_window(const Problem& problem, Hooks& hooks);

}  // namespace attnjit
