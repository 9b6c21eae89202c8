#include "generator/gpu/backward/items.h"

#include "generator/gpu/hooks.h"

namespace attnjit::gpu {
namespace {

/// With about 130 blocks at a time, eight of them read each walked tile.
constexpr int section_kv_heads = 16;

}  // namespace

Tiling side_tiling(const Problem& problem, Side side, int tile) {
  return side == Side::keys ? Tiling::of_keys(problem, tile) : Tiling(problem, {tile, 1});
}

Items::Items(const Problem& problem, Side owned, int tile)
    : side(owned),
      tiling(side_tiling(problem, side, tile)),
      section_heads(section_kv_heads * (tiling.head_tiles / problem.geometry.kv_heads)),
      counts{tiling.head_tiles, tiling.is_ragged ? Size(1) : Size(Symbol::batch),
             tiling.is_ragged ? tiling.token_tiles : ceil_div(tiling.tokens, tile)},
      strands(counts) {}

void Items::add_names(Source& source) const {
  const Hooks& hooks = source.context().hooks;
  const Record sequence = sequence_record(hooks);
  const std::vector span = side == Side::keys ? std::vector{hooks.kv_span_begin, hooks.kv_span_end, hooks.kv_offset}
                                              : std::vector{hooks.span_begin, hooks.span_end, hooks.q_offset};
  source.add_flag("owns_keys", side == Side::keys);
  source.add_constant("owned_tile", tiling.tile.tokens);
  source.add_constant("section_heads", section_heads);
  source.add_record(sequence, {{}, {Var::b}});
  add_tiling(source, tiling, span.front());
  source.add_hook("owned_span", {{&sequence}}, span);
  source.add_sizes("item_counts", {counts.begin(), counts.end()});
  source.add_sizes("strand_counts", {strands.begin(), strands.end()});
  source.add_size("round_number", strands == counts ? Size(0) : Size(Symbol::round));
}

Step Items::finish(Source& source, const std::string& name, int threads, int shared_bytes) const {
  const Size heads = strands[by_head] * strands[by_sequence];
  const Size width = min(heads, section_heads);
  Step step = source.finish(name, ceil_div(heads, width) * width * strands[by_chunk], threads, shared_bytes);
  for (const StrandAxis axis : strand_axes) {
    if (strands[axis] != counts[axis]) step.rounds = step.rounds * ceil_div(counts[axis], strands[axis]);
  }
  return step;
}

}  // namespace attnjit::gpu
