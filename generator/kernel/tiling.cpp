#include "generator/kernel/tiling.h"

#include "support/arithmetic.h"

namespace attnjit {

RowTile RowTile::within_group(int group, int rows) {
  const int heads = largest_divisor(group, rows);
  return {rows / heads, heads};
}

Tiling::Tiling(const Problem& problem, RowTile row_tile)
    : tile(row_tile), head_tiles(problem.geometry.heads / tile.heads) {
  const Size batch = Symbol::batch;
  const Size tokens = Symbol::q_tokens;
  if (problem.modes().q_layout == Layout::dense) {
    token_tiles = batch * ceil_div(tokens, tile.tokens);
  } else {
    token_tiles = tile.tokens == 1 ? tokens : tokens / tile.tokens + max(batch, 1);
  }
}

}  // namespace attnjit
