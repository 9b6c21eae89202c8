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

/// How a launch is cut into work items. An item is one row tile and one of `splits` shares of its keys.
///
/// Token tiles are numbered through the batch. In a ragged batch, those of sequence `b` start at
/// `span_begin / tokens + b` (without the `+ b` if `tokens` is 1), which needs no prefix sum and wastes at most one
/// tile a sequence. Keys are split only while the items stay within `wanted_items`, which bounds the partial results.
struct Tiling {
  Tiling(const Problem& problem, RowTile row_tile, int wanted_items, int least_keys_per_split);

  RowTile tile;
  int head_tiles;
  int most_split_items;
  Size token_tiles;
  Size splits;

  Size row_tiles() const { return token_tiles * head_tiles; }
};

}  // namespace attnjit
