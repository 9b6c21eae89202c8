#include "generator/kernel/tiling.h"

#include "support/arithmetic.h"

namespace attnjit {

RowTile RowTile::within_group(int group, int rows) {
  const int heads = largest_divisor(group, rows);
  return {rows / heads, heads};
}

Tiling::Tiling(const Problem& problem, RowTile row_tile, int wanted_items, int least_keys_per_split)
    : tile(row_tile), head_tiles(problem.geometry.heads / tile.heads), most_split_items(wanted_items) {
  const Size batch = Symbol::batch;
  const Size tokens = Symbol::q_tokens;
  if (problem.modes().q_layout == Layout::dense) {
    token_tiles = batch * ceil_div(tokens, tile.tokens);
  } else {
    token_tiles = tile.tokens == 1 ? tokens : tokens / tile.tokens + max(batch, 1);
  }
  const bool paged = problem.modes().kv_layout == Layout::paged;
  const Size most_keys = paged ? Size(Symbol::table) * problem.geometry.page_size : Size(Symbol::kv_tokens);
  splits = max(min(Size(wanted_items) / row_tiles(), most_keys / least_keys_per_split), 1);
}

}  // namespace attnjit
