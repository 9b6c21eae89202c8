#pragma once

#include "generator/kernel/size.h"

namespace attnjit {

/// The query rows of one work item: `tokens` consecutive tokens of one sequence, each with `heads` consecutive heads.
struct RowTile {
  int tokens;
  int heads;

  /// At most `rows` rows that share one KV head.
  static RowTile within_group(int group, int rows);
  int rows() const { return tokens * heads; }
};

/// How a launch's rows are cut into tiles.
///
/// Token tiles are numbered through the batch. In a ragged batch, those of sequence `b` start at
/// `span_begin / tokens + b` (without the `+ b` if `tokens` is 1), which needs no prefix sum and wastes at most one
/// tile a sequence.
struct Tiling {
  Tiling(const Problem& problem, RowTile row_tile);

  RowTile tile;
  int head_tiles;
  Size token_tiles;

  Size row_tiles() const { return token_tiles * head_tiles; }
};

}  // namespace attnjit
