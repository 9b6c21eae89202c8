#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace attnjit {

std::string lowercase(std::string_view text);

/// "; did you mean 'x'?" for the candidate nearest to `name`, or nothing if none is near.
std::string suggestion(std::string_view name, const std::vector<std::string>& candidates);

/// Splits "name=value" at the first '=' and trims both sides.
std::pair<std::string, std::string> split_assignment(std::string_view text);

/// Reads "a=1,b=2". A name given twice is an error.
std::vector<std::pair<std::string, std::int64_t>> parse_integer_list(std::string_view text);

/// The non-empty pieces of `text`.
std::vector<std::string> split(std::string_view text, char separator);

/// 32 hexadecimal digits (XXH3), the same on every machine and in every release.
std::string digest(std::string_view bytes);

/// The variable's value, unless it is unset or empty.
std::optional<std::string> environment(const char* name);

}  // namespace attnjit
