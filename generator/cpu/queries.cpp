#include "generator/cpu/queries.h"

#include "generator/cpu/rotation.h"
#include "generator/cpu/rows.h"

namespace attnjit::cpu {
namespace {

using RowVisitor = std::function<void(const RowLayout& layout, const Pointer& elements, int dim)>;

void for_query_parts(Kernel& kernel, const WorkItem& item, const Row& row, const RowVisitor& visit) {
  const Problem& problem = kernel.problem();
  for (const auto& [name, dim] : {std::pair{"q", problem.geometry.head_dim}, {"q_pe", problem.geometry.pe_dim}}) {
    if (dim == 0) continue;
    const RowLayout layout(kernel, name, problem.dtype);
    visit(layout, layout.row(item.b, row.token, row.head), dim);
  }
}

}  // namespace

void prepare_query(Kernel& kernel, const WorkItem& item, const Row& row, int per_word, const Pointer& prepared) {
  const Problem& problem = kernel.problem();
  const bool transformed = kernel.hooks().q_norm || problem.modes().rope != Rope::none;
  const Value scale = row.scope(kernel.hooks().scale);
  Pointer target = prepared;
  for_query_parts(kernel, item, row, [&](const RowLayout& layout, const Pointer& source, int dim) {
    if (per_word == 2) {
      layout.copy_pairs(target, source, dim);
    } else {
      kernel.for_vectors(dim, [&](const Value& d, int lanes) {
        const Value values = layout.load(source, d, lanes);
        (target + d).store(transformed ? values : values * scale);
      });
    }
    target = target + dim / per_word;
  });
  if (!transformed) return;
  if (kernel.hooks().q_norm) normalise(kernel, row.scope, kernel.hooks().q_norm, prepared);
  if (problem.modes().rope != Rope::none) turn(kernel, row.scope, prepared, 1);
  kernel.for_vectors(dot_length(problem.geometry),
                     [&](const Value& d, int lanes) { (prepared + d).store((prepared + d).load(lanes) * scale); });
}

Value scale_of_products(const Kernel& kernel, const Scope& row, int per_word) {
  return per_word == 2 ? row(kernel.hooks().scale) : 1.0;
}

void prefetch_query(Kernel& kernel, const WorkItem& item, const Row& row) {
  for_query_parts(kernel, item, row, &RowLayout::prefetch);
}

}  // namespace attnjit::cpu
