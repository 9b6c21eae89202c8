#include "generator/kernel/summary_steps.h"

#include <algorithm>

#include "support/errors.h"

namespace attnjit {
namespace {

constexpr int items_per_worker = 16;

/// Of one work item: a GPU's driver may end a shader that runs for long.
std::int64_t most_cells(const Summary& summary) {
  constexpr std::int64_t least_cost = 1 << 9;
  constexpr std::int64_t most_elements = 1 << 19;
  std::int64_t elements = 1;
  for (const int extent : summary.cell) {
    if (extent != Summary::whole_axis) elements = std::min(elements * extent, most_elements);
  }
  return most_elements / std::max(elements, least_cost);
}

}  // namespace

std::vector<SummaryStep> summary_steps(const Context& context) {
  std::vector<SummaryStep> steps;
  if (context.problem.modes().sparse) return steps;
  const std::int64_t workers = context.target.workers;
  for (const Summary& summary : context.mask.summaries) {
    const std::size_t output = context.problem.operands.size() + steps.size();
    const Size groups = context.tensors[output].extents.front();
    const Size cells = context.tensors[output].strides.front() / int{Summary::fields};
    // The host does not know the live cells. These fill the device, even if one sequence has nearly all of them.
    const Size enough = max(ceil_div(Size(items_per_worker * workers), groups), workers);
    const Size parts = min(cells, max(enough, ceil_div(cells, most_cells(summary))));
    steps.push_back({fmt::format("summarise_{}", steps.size()), &summary, static_cast<int>(output), groups, parts,
                     less(0, Size(Symbol::batch)) * groups * parts});
  }
  return steps;
}

}  // namespace attnjit
