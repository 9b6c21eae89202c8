#include "tuner/work.h"

#include "tuner/tile_map.h"

namespace attnjit {
namespace {

double least_bytes(const HostBinding& host, const TileMap::Work& work) {
  const Problem& problem = host.problem();
  const Geometry& geometry = problem.geometry;
  const Sizes sizes = host.binding().sizes();
  const std::int64_t tokens = sizes.query_tokens * (problem.modes().q_layout == Layout::dense ? sizes.batch : 1);
  const int per_row = stored_bytes(problem.dtype, geometry.head_dim + geometry.pe_dim) +
                      stored_bytes(problem.out_format, geometry.value_dim);
  std::int64_t per_key = 0;
  for (const char* cache : {"k", "v", "k_pe"}) {
    if (!problem.has(cache)) continue;
    const TensorView& view = *host.binding().view(cache);
    const std::int64_t heads = host.extent(problem.index_of(cache), problem.operand(cache).axis_of(Axis::Role::head));
    per_key += heads * view.shape[view.shape.size() - 1] * static_cast<std::int64_t>(size_of(view.dtype));
  }
  return static_cast<double>(tokens * geometry.heads * per_row) + work.keys * static_cast<double>(per_key);
}

}  // namespace

Work count_work(const HostBinding& host) {
  const Geometry& geometry = host.problem().geometry;
  const TileMap::Work visible = TileMap(host, {1, 16, 16}).count_work();
  return {2 * visible.pairs * (geometry.head_dim + geometry.pe_dim + geometry.value_dim), least_bytes(host, visible)};
}

}  // namespace attnjit
