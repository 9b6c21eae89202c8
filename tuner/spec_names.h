#pragma once

#include <string>

#include "attnjit/spec.h"

namespace attnjit {

/// `Spec::load` for a name that a person typed: an error lists the built-in specs that may have been meant.
Spec find_spec(const std::string& path_or_name, const Overrides& overrides = {});

}  // namespace attnjit
