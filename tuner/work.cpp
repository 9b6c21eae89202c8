#include "tuner/work.h"

#include <algorithm>

#include "generator/kernel/rowwise.h"
#include "tuner/tile_map.h"

namespace attnjit {
namespace {

int output_dim(const Problem& problem) {
  return problem.modes().kind == Kind::indexer || problem.modes().pass == Pass::weights ? 0
                                                                                        : problem.geometry.value_dim;
}

double bytes_of(const HostBinding& host, std::string_view name) {
  const Operand& operand = host.problem().operand(name);
  const TensorView* view = host.binding().view(name);
  auto bytes = static_cast<double>(size_of(operand.dtype));
  for (const std::int64_t extent : view != nullptr ? view->shape : host.binding().shape_for(operand))
    bytes *= static_cast<double>(extent);
  return bytes;
}

double least_bytes(const HostBinding& host, const TileMap::Work& work) {
  const Problem& problem = host.problem();
  const Geometry& geometry = problem.geometry;
  const Sizes sizes = host.binding().sizes();
  const std::int64_t tokens = sizes.query_tokens * (problem.modes().q_layout == Layout::dense ? sizes.batch : 1);
  const int per_row = stored_bytes(problem.dtype, geometry.head_dim + geometry.pe_dim) +
                      stored_bytes(problem.out_format, output_dim(problem));
  std::int64_t per_key = 0;
  for (const char* cache : {"k", "v", "k_pe"}) {
    if (!problem.has(cache)) continue;
    const TensorView& view = *host.binding().view(cache);
    const std::int64_t heads = host.extent(problem.index_of(cache), problem.operand(cache).axis_of(Axis::Role::head));
    per_key += heads * view.shape[view.shape.size() - 1] * static_cast<std::int64_t>(size_of(view.dtype));
  }
  return static_cast<double>(tokens * geometry.heads * per_row) + work.keys * static_cast<double>(per_key) +
         (problem.has("indices") ? bytes_of(host, "indices") : 0);
}

/// A value takes a multiplication and an addition. Each tensor is read or written once, but a cache only at the slots.
Work count_rowwise(const HostBinding& host) {
  const Problem& problem = host.problem();
  const auto rows = static_cast<double>(count_rows(problem).evaluate(host.binding()));
  Work work{2 * rows * elements_in_row(problem), 0};
  for (const Operand& operand : problem.operands) {
    if (!operand.present) continue;
    const double share = operand.use == Operand::Use::updated
                             ? rows / std::max(static_cast<double>(count_slots(problem, host.binding().symbols)), 1.0)
                             : 1;
    work.bytes += bytes_of(host, operand.name) * share;
  }
  return work;
}

}  // namespace

Work count_work(const HostBinding& host) {
  if (!host.problem().has_queries()) return count_rowwise(host);
  const Geometry& geometry = host.problem().geometry;
  const TileMap::Work visible = TileMap(host, {1, 16, 16}).count_work();
  const int depth = geometry.head_dim + geometry.pe_dim;
  const Work forward{2 * visible.pairs * (depth + output_dim(host.problem())), least_bytes(host, visible)};
  if (host.problem().modes().pass == Pass::forward) return forward;
  if (host.problem().modes().pass == Pass::weights)
    return {forward.flops, forward.bytes + bytes_of(host, "weights") + bytes_of(host, "key_totals")};
  // Five products, and a gradient beside each tensor.
  return {2 * forward.flops + 2 * visible.pairs * depth, 2 * forward.bytes};
}

}  // namespace attnjit
