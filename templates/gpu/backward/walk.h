// The tiles of the other side that an item visits.
// Needs: classify_tile, group, owned_tile, owns_keys, walked_tile.

#pragma once

#include "gpu/backward/item.h"
#include "gpu/tile_walk.h"

struct Visit {
  INLINE bool exists() const THREAD { return tile.exists(); }

  VisitedTile<walked_tile> tile;  // It is full only if all rows of both sides take part.
  int h;                          // The query head.
};

// A block that owns keys takes each tile with every head of its group. It starts from the last queries: under a causal
// mask all blocks then keep in step, and find each other's tiles in the L2 cache.
struct WalkedAxis {
  INLINE int first() const THREAD { return owns_keys ? 0 : item.sequence.first_key; }
  INLINE int last() const THREAD { return (owns_keys ? item.sequence.q_len : item.sequence.kv_len) - 1; }
  INLINE int tiles() const THREAD { return ceil_div(last() + 1, walked_tile); }

  INLINE int walk_begin() const THREAD { return first() / walked_tile; }
  INLINE int walk_end(CONSTANT Arguments&) const THREAD {
    return item.has_active_rows() && first() <= last() ? tiles() : 0;
  }
  INLINE TileClass classify(CONSTANT Arguments& arguments, int begin, int end) const THREAD {
    const auto of_range = [&](int lo, int hi) {
      const int h = owns_keys ? item.head * group : item.head;
      return owns_keys ? classify_tile(arguments, item.sequence, h, h + group - 1, lo, hi, item.lo(), item.hi())
                       : classify_tile(arguments, item.sequence, h, h, item.lo(), item.hi(), lo, hi);
    };
    return classify_tiles<walked_tile>(owns_keys ? tiles() - end : begin, owns_keys ? tiles() - begin : end, first(),
                                       last(), of_range);
  }

  const THREAD Item& item;
};

// All lanes of a warp call it together.
class Walk {
 public:
  INLINE Walk(CONSTANT Arguments& arguments, const THREAD Item& item) THREAD : tiles_(arguments, WalkedAxis{item}) {}

  INLINE Visit next(CONSTANT Arguments& arguments, const THREAD Item& item) THREAD {
    if (owns_keys && group > 1 && visit_.exists() && u32(++visit_.h) % group != 0) return visit_;
    const WalkedAxis axis{item};
    const VisitedTile<walked_tile> found = tiles_.next(arguments, axis);
    const int number = found.first() / walked_tile;
    const bool is_full = found.is_full() && item.hi() - item.lo() + 1 == owned_tile;
    visit_.tile =
        found.exists() ? VisitedTile<walked_tile>(owns_keys ? axis.tiles() - 1 - number : number, is_full) : found;
    visit_.h = owns_keys ? item.head * group : item.head;
    return visit_;
  }

 private:
  TileWalk<WalkedAxis, walked_tile> tiles_;
  Visit visit_;
};
