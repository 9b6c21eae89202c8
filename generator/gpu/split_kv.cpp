#include "generator/gpu/split_kv.h"

#include <algorithm>

#include "support/arithmetic.h"

namespace attnjit::gpu {

std::vector<Knob> split_kv_knobs(const Request& request) {
  return {{"split", request.phase == Phase::decode ? std::vector{2, 1, 4} : std::vector{1}, 64, 0},
          {"part_keys", {0}, 1 << 24, 0}};
}

SplitKv::SplitKv(const Request& request, const Config& config, const Tiling& tiling, int tile_keys) {
  const int workers = request.target.workers;
  const bool decode = request.phase == Phase::decode;
  const Modes& modes = request.problem.modes();
  fixed_keys = config["part_keys"];
  if (request.batch_invariant && fixed_keys == 0) fixed_keys = 4 * least_keys;
  // A sparse list's length includes its padding.
  enabled = config["split"] > 0 && (!request.batch_invariant || (decode && !modes.sparse));
  loads = workers * std::max(config["split"], 1);
  const Size keys = modes.sparse ? Size(Symbol::list) * request.problem.geometry.block : key_capacity(request.problem);
  constexpr int most_steps = 1 << 29;
  step_tiles = max(ceil_div(tiling.row_tiles() * (min(keys, int32_max) / tile_keys + 2), most_steps), 1);
  if (!enabled) return;

  if (fixed_keys == 0) {
    // Prompts mostly fill the device as they are, but not those of a few tokens each.
    constexpr int waves_of_short_prompts = 8;
    const Size waves = select(less(tiling.token_tiles, 2 * Size(Symbol::batch)), waves_of_short_prompts, 1);
    scheduled = less(2 * least_keys - 1, keys) * (decode ? 1 : less(tiling.row_tiles(), waves * workers));
    blocks = loads;
    slots = 2 * loads;
    return;
  }
  scheduled = 1;
  if (request.batch_invariant) {
    // A sequence in decode may have any amount of padding, whose tiles take one split each.
    const Size cut_tiles = min(tiling.token_tiles, tiling.tiles_with_queries(most_decode_tokens(request.problem)));
    slots = cut_tiles * most_fixed_splits * tiling.head_tiles;
    blocks = (tiling.token_tiles + cut_tiles * (most_fixed_splits - 1)) * tiling.head_tiles;
    return;
  }
  // The other phase's tiles get no split.
  const Size own_tiles =
      min(tiling.token_tiles, max(Size(Symbol::batch), 1) * ceil_div(Size(Symbol::most_span), tiling.tile.tokens));
  slots = tiling.row_tiles() * most_fixed_splits;
  blocks = own_tiles * most_fixed_splits * tiling.head_tiles;
}

}  // namespace attnjit::gpu
