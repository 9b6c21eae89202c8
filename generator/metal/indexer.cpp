#include <algorithm>

#include "generator/metal/families.h"
#include "generator/metal/simdgroup.h"
#include "support/arithmetic.h"
#include "support/errors.h"

namespace attnjit::metal {
namespace {

/// A select runs once for every quarter of `top_k` that is admitted, which keeps the time linear in the keys.
int buffered_ranks(const Problem& problem, int simds) {
  // No device holds as many ranks as this limit, which only keeps the sizes within an int.
  const int top_k = std::min(problem.geometry.top_k, 1 << 20);
  return top_k + std::max(top_k / 4, 64) + 32 * simds;
}

void add_list_entry(cxx::Source& source, std::string_view name, std::string_view type) {
  const Problem& problem = source.context().problem;
  std::string address = "nullptr";
  if (problem.has(name)) {
    const int operand = problem.index_of(name);
    address = fmt::format("reinterpret_cast<{}>({})", type, source.word({Argument::Kind::tensor, operand}));
    std::vector indices = {"token", "kv_head", "i"};
    if (problem.modes().q_layout == Layout::dense) indices.insert(indices.begin(), "b");
    for (int axis = 0; const char* index : indices)
      address += fmt::format(" + {} * {}", index, source.size(Size::stride(operand, axis++)));
  }
  source.add_function(type, fmt::format("{}_entry", name), "int b, int token, int kv_head, int i", address);
}

void add_top_k(cxx::Source& source, const Config& config) {
  const Problem& problem = source.context().problem;
  source.add_constant("top_k", problem.geometry.top_k);
  source.add_constant("buffered_ranks", buffered_ranks(problem, config["simds"]));
  source.add_flag("has_scores", problem.has("scores"));
  add_list_entry(source, "indices", "device int*");
  add_list_entry(source, "scores", "device u32*");
  source.add_skeleton("thread_sums");
  source.add_skeleton("top_k");
}

class IndexerFamily final : public SimdgroupFamily {
 public:
  std::string_view name() const override { return "indexer"; }

  std::string objection(const Request& request) const override {
    const Problem& problem = request.problem;
    if (problem.modes().kind != Kind::indexer) return "it is for kind = indexer";
    const int least_bytes = 8 * buffered_ranks(problem, 1) + Slice{problem.operand_format(), 64}.bytes(8);
    const std::string objection = shared_memory_objection(request.target, least_bytes);
    return objection.empty() ? "" : fmt::format("with top_k = {}, {}", problem.geometry.top_k, objection);
  }

 private:
  /// One threadgroup merges a list's parts, so they are fewer than attention's.
  std::vector<Knob> key_splitting_knobs(const Request& request) const override { return splitting_knobs(request); }

  std::vector<Knob> own_knobs(const Request& request) const override {
    std::vector<Knob> knobs = SimdgroupFamily::own_knobs(request);
    *std::ranges::find(knobs, "tile_k", &Knob::name) = {"tile_k", {32, 16, 8}, 32, 8};
    return knobs;
  }

  Tile tile_of(const Request& request, const Config& config) const override {
    Tile tile = SimdgroupFamily::tile_of(request, config);
    tile.rows = {1, request.problem.geometry.group()};
    tile.other_bytes += 8 * buffered_ranks(request.problem, tile.simds) + 4 * tile.simds * tile.keys;
    return tile;
  }

  /// Heads that take turns load their queries, and stage the keys, again for each tile.
  double cycles(const Request& request, const Config& config) const override {
    constexpr double per_loaded_element = 4;
    constexpr double ranking = 16;
    const Geometry& geometry = request.problem.geometry;
    const auto turns = static_cast<double>(ceil_div(geometry.group(), config["tile_q"]));
    const double keys = config["tile_k"];
    const double reloading = turns > 1 ? per_loaded_element * depth_of(geometry) * (1 + config["tile_q"] / keys) : 0;
    return turns * (SimdgroupFamily::cycles(request, config) + reloading / core_lanes) +
           ranking * config["simds"] / keys;
  }

  std::string entry_point() const override { return "indexer"; }

  void add_prelude(cxx::Source& source, const Request& request, const Config& config) const override {
    SimdgroupFamily::add_prelude(source, request, config);
    source.add_hook("keep", "int b, int h, int q_idx, int k_idx", source.context().hooks.keep);
    add_top_k(source, config);
  }

  cxx::OwnMerge own_merge(const Request& request, const Config& config) const override {
    return {8 * (std::int64_t{request.problem.geometry.top_k} + 1), [config](cxx::Source& source) {
              add_top_k(source, config);
              source.add_skeleton("indexer_merge");
            }};
  }
};

}  // namespace

const Family& indexer_family() {
  static const IndexerFamily family;
  return family;
}

}  // namespace attnjit::metal
