#pragma once

#include <string>
#include <vector>

#include "generator/kernel/context.h"

namespace attnjit {

/// The step that fills a summary. Work item `group * parts + part` finds its group's box, and fills its share of the
/// cells that meet it.
struct SummaryStep {
  std::string name;
  const Summary* summary;
  int output;  ///< The summary's number as a tensor.
  Size groups;
  Size parts;
  Size grid;
};

/// In the order in which they must run. A sparse kernel asks about no tile, and has none.
std::vector<SummaryStep> summary_steps(const Context& context);

}  // namespace attnjit
