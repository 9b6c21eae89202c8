#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "attnjit/spec.h"
#include "generator/language/definition.h"

namespace attnjit {

std::shared_ptr<const Definition> check_spec(const std::string& name, std::string_view text,
                                             const Overrides& overrides);

/// Why `value` cannot be the dim of this name, or nothing if it can.
std::string dim_objection(std::string_view name, std::int64_t value);

}  // namespace attnjit
