#pragma once

#include <cstdint>
#include <vector>

#include "generator/analysis/token_order.h"
#include "generator/kernel/size.h"

namespace attnjit {

/// A work item owns one tile of one axis of the score matrix, and walks along the other axis.
enum class Along : std::uint8_t { keys, queries };

/// The largest parts of `exprs` that depend on the owned axis but not on the walked one: what a walk hoists. The head
/// belongs to the axis of queries.
std::vector<Expr> owned_terms(Along along, const std::vector<Expr>& exprs);

/// The query rows of one work item: `tokens` consecutive tokens of one sequence, each with `heads` consecutive heads.
struct RowTile {
  int tokens;
  int heads;

  int rows() const { return tokens * heads; }
};

/// At most `rows` rows that share their keys, of at most `heads` heads, which divides the group. Under `sparse` each
/// token has keys of its own.
RowTile row_tile(const Problem& problem, int heads, int rows);
inline RowTile row_tile(const Problem& problem, int rows) { return row_tile(problem, problem.geometry.group(), rows); }

/// The most keys that the cache can hold of one sequence.
Size key_capacity(const Problem& problem);

/// How the axis that work items own is cut into tiles.
///
/// Token tiles are numbered through the batch. In a ragged batch, those of a sequence `b` that begins at token `t`
/// start at `t / tile.tokens + b` (without the `+ b` for tiles of one token), which needs no prefix sum and wastes at
/// most one tile a sequence.
struct Tiling {
  /// Of the query rows.
  Tiling(const Problem& problem, RowTile rows, const TokenOrder& order = {});
  /// Of each KV head's keys, in a dense or ragged cache.
  static Tiling of_keys(const Problem& problem, int tile_keys);

  RowTile tile;
  int head_tiles;
  bool is_ragged;
  Size tokens;  ///< Of the whole batch if it is ragged, and else of each sequence.
  Size token_tiles;

  Size row_tiles() const { return token_tiles * head_tiles; }
  /// The most token tiles that hold a query, where no sequence has more than `queries`. Padding before the first
  /// sequence can spread that one over a tile more.
  Size tiles_with_queries(int queries) const { return Size(Symbol::batch) * ceil_div(Size(queries), tile.tokens) + 1; }

 private:
  Tiling(RowTile extents, int heads, bool ragged, Size axis);
};

}  // namespace attnjit
