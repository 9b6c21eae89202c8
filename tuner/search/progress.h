#pragma once

#include <string>
#include <string_view>

#include "tuner/search/tune.h"

// What a person reads while the tuner runs.

namespace attnjit {

std::string progress_line(const Trial& trial, std::size_t tried, std::size_t total);
std::string outcome_line(const Outcome& outcome, std::string_view device);

}  // namespace attnjit
