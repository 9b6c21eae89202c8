#include "generator/kernel/config.h"

#include <bit>

#include "support/arithmetic.h"
#include "support/errors.h"
#include "support/text.h"

namespace attnjit {

Config Config::parse(std::string_view text) {
  Config config;
  for (const auto& [name, value] : parse_integer_list(text)) {
    if (value < int32_min || value > int32_max) reject("{}={} is out of range", name, value);
    config.set(name, static_cast<int>(value));
  }
  return config;
}

std::string Config::text() const {
  std::string result;
  for (const auto& [name, value] : values_) result += fmt::format("{}{}={}", result.empty() ? "" : ",", name, value);
  return result;
}

int Config::operator[](std::string_view knob) const {
  const auto found = values_.find(knob);
  if (found == values_.end()) fail("internal: the config has no '{}'", knob);
  return found->second;
}

std::string power_of_two_objection(const Config& config, std::initializer_list<std::string_view> knobs) {
  for (const std::string_view knob : knobs) {
    if (!std::has_single_bit(static_cast<unsigned>(config[knob])))
      return fmt::format("{} must be a power of two", knob);
  }
  return {};
}

}  // namespace attnjit
