// An indexer whose scores are on mma.sync. Heads are the rows, and each warp has 32 keys.
// Needs: block_rows, dequantises_keys, logit_core, logit_factor, pe_dim, Row, tile_heads, tile_keys.

#include "cuda/sm80/block_loads.cuh"
#include "cuda/softmax.cuh"
#include "gpu/kinds/indexer.h"

class KeyTotals {
 public:
  static constexpr int row_bytes = ceil_div(depth, 64) * 128;
  struct alignas(16) Memory {
    u8 queries[block_rows * row_bytes];
    u8 keys[tile_keys * row_bytes];
  };

  INLINE KeyTotals(const Arguments& arguments, const WorkItem& item, Memory& memory, KeyTile first)
      : arguments_(arguments),
        item_(item),
        queries_{u32(__cvta_generic_to_shared(memory.queries))},
        keys_{u32(__cvta_generic_to_shared(memory.keys))} {
    load_query_tile(arguments, item, queries_);
    start(first);
    cp_async_wait_block<1>();
    prepare_query_tile(arguments, item, queries_);
  }

  // Of this thread's key. The next tile loads while the caller ranks this one.
  INLINE float take(KeyTile tile, KeyTile next, bool /*visible*/) {
    cp_async_wait_block<0>();
    float totals[Scores::thread_columns] = {};
#pragma unroll 1
    for (int first_row = 0; first_row < block_rows; first_row += step_heads) add_heads(tile, first_row, totals);
    block_barrier();
    start(next);

    // Each column's total ends up in eight lanes, which each keep a different one.
    float kept = 0;
    for_each<Scores::thread_columns>([&](int j) {
      for (int distance = 4; distance < 32; distance *= 2) totals[j] += shuffle_xor(totals[j], distance);
      if (lane_index() / 4 == j) kept = totals[j];
    });
    const int key = lane_index();
    return shuffle(kept, 4 * (key / 8 * 2 + key % 2) + key / 2 % 4);
  }

 private:
  static constexpr int step_heads = block_rows % 32 == 0 ? 32 : 16;
  using Scores = WarpMatrix<step_heads, 32>;

  INLINE void start(KeyTile tile) const {
    if (tile.exists()) load_slice<KeyCache, dequantises_keys, pe_dim, 0, depth>(arguments_, item_, keys_, tile.first());
    cp_async_commit();
  }

  INLINE void add_heads(KeyTile tile, int first_row, float (&totals)[Scores::thread_columns]) const {
    const int first_key = 32 * warp_index();
    const auto queries = queries_.as_A(first_row);
    const auto keys = keys_.as_Bt(first_key);
    Scores scores = {};
#pragma unroll
    for (int column = 0; column < depth; column += 16) {
      const Fragment right[2] = {keys.at(0, column), keys.at(16, column)};
#pragma unroll
      for (int m = 0; m < step_heads / 16; ++m) {
        const Fragment left = queries.at(16 * m, column);
        for_each<2, 2>([&](int n, int half) { mma(scores.blocks[m][2 * n + half], left, right[n], half); });
      }
    }
#pragma unroll
    for (int i = 0; i < Scores::thread_rows; ++i) {
      const int r = first_row + Scores::row_of(i);
      const Row row = item_.row(arguments_, r);
      for_each<Scores::thread_columns>([&](int j) {
        const int k_idx = tile.first() + first_key + Scores::column_of(j);
        const float logit =
            logit_core(arguments_, item_.tile.sequence, row, {}, k_idx, scores(i, j)) * logit_factor(arguments_);
        if (tile_heads == block_rows || r < tile_heads) totals[j] += logit;
      });
    }
  }

  const Arguments& arguments_;
  const WorkItem& item_;
  SharedTile<block_rows> queries_;
  SharedTile<tile_keys> keys_;
};

// Left to itself, ptxas would spill to make room for more blocks than shared memory has.
extern "C" __global__ void __launch_bounds__(threads, 1) indexer_mma(const __grid_constant__ Arguments arguments) {
  DYNAMIC_SHARED(IndexerMemory<KeyTotals>, shared);
  SHARED_VARIABLE int by_warp[warps];
  run_indexer(arguments, shared, by_warp);
}
