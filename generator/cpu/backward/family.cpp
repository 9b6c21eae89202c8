#include <cmath>

#include "generator/cpu/attention/queries.h"
#include "generator/cpu/attention/summarise.h"
#include "generator/cpu/backward/tile_gradients.h"
#include "generator/cpu/families.h"

namespace attnjit::cpu {
namespace {

constexpr int usual_chunk = 256;

class WavefrontFamily final : public Family {
 public:
  std::string_view name() const override { return "wavefront"; }
  Pass pass() const override { return Pass::backward; }
  std::string objection(const Request& /*request*/) const override { return {}; }
  std::string config_objection(const Request& /*request*/, const Config& /*config*/) const override { return {}; }

  std::vector<Knob> knobs(const Request& request) const override {
    return Products::with_knob(request, {{"tile_q", {48, 64, 96, 128, 192, 256}, 4096},
                                         {"tile_k", {24, 48, 72, 96, 144}, 4096},
                                         {"panel", {2, 3, 4}, 4},
                                         {"chunk", {128, usual_chunk, 512}, 1 << 20}});
  }

  /// Cycles for one row and one key.
  double cost(const Request& request, const Config& config) const override {
    const BackwardBlocking blocking(request, config);
    const Geometry& geometry = request.problem.geometry;
    const double depth = dot_length(geometry);
    const double elements = depth + geometry.value_dim;
    const double lanes = request.target.lanes;
    const double rows = blocking.tile.rows();
    const double keys = blocking.tile_keys;
    const auto cycles = [&](const RegisterBlock& block, double columns) {
      const auto padded_keys = static_cast<double>(round_up(blocking.tile_keys, block.columns));
      return columns / lanes * block.cycles_per_multiply_add() * padded_keys / keys;
    };
    // Training's lengths are mostly multiples of this, and its last tile is padded too.
    constexpr std::int64_t tokens = 128;
    const RowTile tile = blocking.tile;
    const std::int64_t padded_rows = tokens / tile.tokens * blocking.padded_rows +
                                     round_up(tokens % tile.tokens * tile.heads, blocking.by_rows.rows);
    const double spare_rows = static_cast<double>(padded_rows) / static_cast<double>(tokens * tile.heads);
    const double products = (cycles(blocking.by_rows, elements + depth) + cycles(blocking.by_elements, elements)) *
                            spare_rows / blocking.products.speed(request.target);
    const double packing_and_sums = (8 * elements / rows + 4 * depth / keys) / lanes;
    constexpr double l2_floats = 160 * 1024;
    const double held = rows * (2 * elements + depth) + keys * (elements + 2 * rows);
    const double spill = std::max(1.0, std::pow(held / l2_floats, 0.2));
    const double off_default = std::abs(std::log2(1.0 * config["chunk"] / usual_chunk)) * 1e-3;
    return (products + packing_and_sums) * spill * (1 + off_default);
  }

  TileExtents tile(const Request& request, const Config& config) const override {
    const BackwardBlocking blocking(request, config);
    return {blocking.tile.heads, blocking.tile.tokens, blocking.tile_keys};
  }

  Program build(const Request& request, const Config& config) const override {
    const BackwardBlocking blocking(request, config);
    Context context(request, tile(request, config));
    add_summary_steps(context);
    const GradientHooks gradients(request.problem, context.hooks);
    const Needs needs(request.problem, gradients);
    TensorGradients tensors(context, gradients);
    const Wavefront wavefront(context, blocking, tensors.sums());
    const KeyGradients keys(context, blocking, needs, wavefront);
    tensors.begin(context, wavefront.strands(), wavefront.most_strands());
    const BackwardPass pass{blocking, gradients, needs, wavefront, keys, tensors, context.program};
    wavefront.add_step(
        context, [&](Kernel& kernel, const Wavefront::Block& block) { add_block_gradients(kernel, pass, block); });
    keys.finish(context);
    tensors.finish(context);
    return std::move(context.program);
  }
};

}  // namespace

const Family& wavefront_family() {
  static const WavefrontFamily family;
  return family;
}

}  // namespace attnjit::cpu
