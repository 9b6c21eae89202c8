#pragma once

#include <vector>

#include "generator/analysis/token_order.h"
#include "generator/kernel/family.h"
#include "generator/kernel/tiling.h"

namespace attnjit {

/// `box_0`, `box_1`, ...: the extents of a token order's box, for a family whose panels have about `rows` rows. A
/// `box_0` of 0 is the natural order, and the only one swept unless another is clearly better. The best values come
/// first.
std::vector<Knob> order_knobs(const Request& request, int rows);

bool has_token_order(const Config& config);
TokenOrder token_order(const Request& request, const Config& config);
/// How many more pairs a tile visits where the sides of the mask's blocks, or of an order's boxes, are no multiples of
/// its own.
double straddling(int grain, int tile_tokens, int tile_keys);
/// The factor by which a config's token order changes its cost.
double ordered_share(const Config& config, RowTile rows, int tile_keys);

}  // namespace attnjit
