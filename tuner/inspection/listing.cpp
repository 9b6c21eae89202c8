#include "tuner/inspection/listing.h"

#include <algorithm>

#include <fmt/format.h>

namespace attnjit {

std::string listing_of(const Program& program) {
  std::vector<Step> steps = program.steps;
  std::erase_if(steps, [](const Step& step) { return step.is_fill; });
  steps.erase(std::ranges::unique(steps, {}, &Step::name).begin(), steps.end());
  std::string text;
  // The separator is the one that MLIR's tools split their input at.
  for (const Step& step : steps)
    text += fmt::format("{}// step {}\n{}", text.empty() ? "" : "// -----\n", step.name, step.source);
  return text;
}

}  // namespace attnjit
