#include "generator/cpu/queries.h"

#include "generator/cpu/rotation.h"
#include "generator/cpu/rows.h"

namespace attnjit::cpu {

void prepare_query(Kernel& kernel, const WorkItem& item, const Row& row, const Pointer& prepared) {
  const Problem& problem = kernel.problem();
  const Geometry& geometry = problem.geometry;
  const bool transformed = kernel.hooks().q_norm || problem.modes().rope != Rope::none;
  const Value scale = row.scope(kernel.hooks().scale);
  const auto copy = [&](std::string_view name, int dim, const Pointer& target) {
    const RowLayout layout(kernel, name, problem.dtype);
    const Pointer source = layout.row(item.b, row.token, row.head);
    layout.prefetch(layout.row(item.b, row.token + prefetched_tokens, row.head), dim);
    kernel.for_vectors(dim, [&](const Value& d, int lanes) {
      const Value values = layout.load(source, d, lanes);
      (target + d).store(transformed ? values : values * scale);
    });
  };
  copy("q", geometry.head_dim, prepared);
  if (geometry.pe_dim > 0) copy("q_pe", geometry.pe_dim, prepared + geometry.head_dim);
  if (!transformed) return;
  if (kernel.hooks().q_norm) normalise(kernel, row.scope, kernel.hooks().q_norm, prepared);
  if (problem.modes().rope != Rope::none) turn(kernel, row.scope, prepared, 1);
  kernel.for_vectors(dot_length(geometry),
                     [&](const Value& d, int lanes) { (prepared + d).store((prepared + d).load(lanes) * scale); });
}

}  // namespace attnjit::cpu
