#include "generator/kernel/config.h"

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

}  // namespace attnjit
