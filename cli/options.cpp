#include "cli/options.h"

#include <cmath>
#include <cstdlib>

#include "support/errors.h"
#include "support/text.h"
#include "tuner/job.h"
#include "tuner/spec_names.h"

namespace attnjit::cli {

Overrides Options::overrides() const {
  Overrides values;
  for (const std::string& define : defines) {
    const auto [name, value] = split_assignment(define);
    values[name] = value;
  }
  return values;
}

Spec Options::load_spec(std::size_t index) const { return find_spec(specs[index], overrides()); }

Params Options::param_values() const {
  Params values;
  for (const std::string& param : params) {
    auto [name, text] = split_assignment(param);
    std::erase(text, '_');
    char* end = nullptr;
    values[name] = std::strtod(text.c_str(), &end);
    if (text.empty() || *end != '\0') reject("the param '{}' must be a number, but is '{}'", name, text);
  }
  return values;
}

Workload Options::load_workload(const Spec& spec, std::size_t shape_index) const {
  require_params(*spec.definition(), param_values());
  return input.empty() ? synthesise(spec, shape(shape_index), param_values(), uneven ? Lengths::uneven : Lengths::equal)
                       : attnjit::load_workload(spec, input, param_values());
}

double parse_duration(const std::string& text) {
  static const std::map<std::string, double> units = {{"", 1},     {"ms", 1e-3}, {"s", 1},    {"m", 60},
                                                      {"min", 60}, {"h", 3600},  {"d", 86400}};
  char* end = nullptr;
  const double count = std::strtod(text.c_str(), &end);
  const auto unit = units.find(lowercase(end));
  if (unit == units.end() || !std::isfinite(count) || count <= 0)
    reject("'{}' is not a duration such as 500ms, 60s, 5m or 1h", text);
  return count * unit->second;
}

}  // namespace attnjit::cli
