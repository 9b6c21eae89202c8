#include "generator/cuda/attention.h"
#include "generator/cuda/families.h"
#include "support/arithmetic.h"
#include "support/errors.h"

namespace attnjit::cuda {
namespace {

constexpr int tile_keys = 32;

struct Blocking {
  Blocking(const Request& request, const Config& config)
      : rows(row_tile(request.problem, request.problem.geometry.group(), config["tile_q"])),
        warps(config["warps"]),
        warp_rows(static_cast<int>(ceil_div(rows.rows(), warps))),
        slice(config["slice"]) {
    const Geometry& geometry = request.problem.geometry;
    shared_bytes =
        4 * (tile_keys * (slice + 1) + warps * warp_rows * (tile_keys + geometry.head_dim + geometry.pe_dim));
    sums_per_thread = warp_rows * static_cast<int>(ceil_div(geometry.value_dim, 32));
  }

  RowTile rows;
  int warps;
  int warp_rows;
  int slice;
  int shared_bytes = 0;
  int sums_per_thread = 0;
};

class PortableFamily final : public Family {
 public:
  std::string_view name() const override { return "portable"; }

  std::string objection(const Request& request) const override { return one_pass_attention_objection(request.problem); }

  std::vector<Knob> knobs(const Request& request) const override {
    std::vector<Knob> knobs = splitting_knobs(request);
    knobs.insert(knobs.end(),
                 {{"tile_q", {4, 8, 16, 32, 64}, 256}, {"warps", {4, 8}, 8}, {"slice", {64, 32, 128}, 256}});
    return knobs;
  }

  std::string objection(const Request& request, const Config& config) const override {
    constexpr int most_sums = 64;
    const Blocking blocking(request, config);
    if (blocking.slice % 32 != 0) return "slice must be a multiple of 32";
    if (blocking.sums_per_thread > most_sums || blocking.warp_rows > 8)
      return "a warp's rows do not fit in its registers";
    return shared_memory_objection(request.target, blocking.shared_bytes);
  }

  /// A multiprocessor's cycles for one row and one key.
  double cost(const Request& request, const Config& config) const override {
    const Blocking blocking(request, config);
    const Geometry& geometry = request.problem.geometry;
    const double elements = geometry.head_dim + geometry.pe_dim + geometry.value_dim;
    const double useful = request.phase == Phase::decode ? blocking.rows.heads : blocking.rows.rows();
    const double shared_loads = blocking.warps * (blocking.warp_rows + 1.0);
    return elements / 32 * (shared_loads + 4) / useful + 1;
  }

  TileExtents tile(const Request& request, const Config& config) const override {
    const RowTile rows = Blocking(request, config).rows;
    return {rows.heads, rows.tokens, tile_keys};
  }

  Program build(const Request& request, const Config& config) const override {
    const Blocking blocking(request, config);
    return build_attention(request, config, "portable",
                           {blocking.rows, tile_keys, 32 * blocking.warps, blocking.shared_bytes}, [&](Source& source) {
                             source.add_constant("slice_width", blocking.slice);
                             source.add_skeleton("queries");
                             source.add_skeleton("float_queries");
                             source.add_skeleton("portable");
                           });
  }
};

}  // namespace

const Family& portable_family() {
  static const PortableFamily family;
  return family;
}

}  // namespace attnjit::cuda
