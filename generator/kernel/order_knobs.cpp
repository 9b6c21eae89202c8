#include "generator/kernel/order_knobs.h"

#include "generator/analysis/order_choice.h"
#include "generator/kernel/tiling.h"
#include "support/errors.h"

namespace attnjit {
namespace {

std::string knob_name(std::size_t axis) { return fmt::format("box_{}", axis); }

struct Grid {
  explicit Grid(const Problem& problem) : extents(token_grid(problem)) {}

  std::vector<int> extents;
};

}  // namespace

std::vector<Knob> order_knobs(const Request& request, int rows) {
  const std::vector<int> grid = request.phase == Phase::prefill ? request.analysis<Grid>().extents : std::vector<int>();
  if (grid.empty()) return {};
  const TokenOrder best = best_token_order(request.problem, grid, row_tile(request.problem, rows).tokens);
  std::vector<Knob> knobs;
  for (std::size_t axis = 0; axis < grid.size(); ++axis) {
    const int least = axis == 0 ? 0 : 1;
    Knob& knob =
        knobs.emplace_back(Knob{knob_name(axis), {best.is_natural() ? least : best.box[axis]}, grid[axis], least});
    if (best.is_natural() || axis > 0) continue;
    for (const int other : {2 * best.box[axis], best.box[axis] / 2}) {
      if (other > 0 && other <= grid[axis]) knob.swept.push_back(other);
    }
    knob.swept.push_back(0);
  }
  return knobs;
}

bool has_token_order(const Config& config) { return config.values().contains("box_0") && config["box_0"] > 0; }

TokenOrder token_order(const Request& request, const Config& config) {
  if (!has_token_order(config)) return {};
  TokenOrder order{request.analysis<Grid>().extents};
  for (std::size_t axis = 0; axis < order.grid.size(); ++axis) order.box.push_back(config[knob_name(axis)]);
  return order;
}

double straddling(int grain, int tile_tokens, int tile_keys) {
  return (grain % tile_tokens == 0 ? 1 : 1.25) * (grain % tile_keys == 0 ? 1 : 1.1);
}

// An order is swept only where it pays. Its windows are small, so a tile's own size adds to the keys that it visits.
double ordered_share(const Config& config, RowTile rows, int tile_keys) {
  if (!has_token_order(config)) return 1;
  return straddling(TokenOrder::grain, rows.tokens, tile_keys) * (0.3 + (rows.tokens + tile_keys) / 1000.0);
}

}  // namespace attnjit
