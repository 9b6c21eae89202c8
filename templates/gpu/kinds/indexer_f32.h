// An indexer whose scores are in plain f32 arithmetic.
// Needs: chunk_rows, resident_rows, tile_heads.

#include "gpu/attention/key_scores.h"
#include "gpu/kinds/indexer.h"

class KeyTotals {
 public:
  using Memory = Queries;

  INLINE KeyTotals(CONSTANT Arguments& arguments, const THREAD WorkItem& item, SHARED Queries& queries, KeyTile) THREAD
      : arguments_(arguments),
        item_(item),
        queries_(queries) {
    if (resident_rows == tile_heads) load_queries(arguments, item, 0, queries);
  }

  // Of this thread's key, if it is visible.
  INLINE float take(KeyTile tile, KeyTile /*next*/, bool visible) THREAD {
    float total = 0;
#pragma unroll 1
    for (int r = 0; r < tile_heads; r += chunk_rows) {
      if (resident_rows < tile_heads && r % resident_rows == 0) load_queries(arguments_, item_, r, queries_);
      if (!visible) continue;
      float scores[chunk_rows];
      score_key(arguments_, item_, tile.first() + thread_index(), r, queries_, scores);
      for (const float each : scores) total += each;
    }
    return total;
  }

 private:
  CONSTANT Arguments& arguments_;
  const THREAD WorkItem& item_;
  SHARED Queries& queries_;
};

KERNEL(indexer) {
  DYNAMIC_SHARED(IndexerMemory<KeyTotals>, shared);
  SHARED_VARIABLE int by_warp[warps];
  run_indexer(arguments, shared, by_warp);
}
