// Sparsemax in plain f32 arithmetic. A block takes a few heads of one token.
// Needs: after_dropout, chunk_rows, mask, Sequence, tile_heads, tile_keys, value_dim.

#include "gpu/attention/epilogue.h"
#include "gpu/attention/key_scores.h"
#include "gpu/attention/sparsemax_search.h"

CONSTEXPR int thread_elements = ceil_div(value_dim, threads);
static_assert(chunk_rows == tile_heads, "a thread scores all rows at once");

struct Shared {
  Queries queries;
  float weights[tile_heads][tile_keys];
};

struct WeightedValues {
  // Most keys have no weight, and their values are never read.
  INLINE void add(CONSTANT Arguments& arguments, const THREAD WorkItem& item, KeyTile tile,
                  const SHARED Shared& shared) THREAD {
#pragma unroll 1
    for (int key = 0; key < tile_keys; ++key) {
      bool counts = false;
      for_each<tile_heads>([&](int r) { counts |= shared.weights[r][key] > 0; });
      if (!counts) continue;
      const int k_idx = key_at(arguments, item, tile.first() + key);
      for_each<thread_elements>([&](int j) {
        if (j * threads + thread_index() >= value_dim) return;
        const float value = value_element(arguments, item, k_idx, j * threads + thread_index());
        for_each<tile_heads>([&](int r) { sums[r][j] = fma(shared.weights[r][key], value, sums[r][j]); });
      });
    }
  }

  float sums[tile_heads][thread_elements] = {};
};

KERNEL(sparsemax) {
  DYNAMIC_SHARED(Shared, shared);
  SHARED_VARIABLE float floats[warps];
  SHARED_VARIABLE int ints[warps];
  pdl_wait();
  const WorkItem item(arguments, block_index());
  if (item.is_idle()) return;
  const THREAD Sequence& sequence = item.tile.sequence;
  load_queries(arguments, item, 0, shared.queries);
  RowSearch rows[tile_heads];
  WeightedValues weighted;

#pragma unroll 1
  for (Pass pass = Pass::peak; pass != Pass::done;) {
    KeyWalk walk(arguments, item);
    for (KeyTile tile; (tile = walk.next(arguments, item)).exists();) {
      const int k_idx = key_at(arguments, item, tile.first() + thread_index());
      const bool exists = key_exists(arguments, sequence, k_idx);
      float scores[tile_heads];
      if (exists) score_key(arguments, item, k_idx, 0, shared.queries, scores);
#pragma unroll
      for (int r = 0; r < tile_heads; ++r) {
        const bool visible = exists && (tile.is_full() || mask(arguments, sequence, item.row(arguments, r), k_idx));
        const float weight = visible ? rows[r].visit(pass, scores[r]) : 0;
        if (pass == Pass::values)
          shared.weights[r][thread_index()] = after_dropout(arguments, sequence, item.row(arguments, r), k_idx, weight);
      }
      if (pass != Pass::values) continue;
      block_barrier();
      weighted.add(arguments, item, tile, shared);
      block_barrier();
    }
    bool repeats = false;
#pragma unroll
    for (int r = 0; r < tile_heads; ++r) repeats |= rows[r].join(pass, floats, ints);
    if (!repeats) pass = Pass(int(pass) + 1);
  }

#pragma unroll
  for (int r = 0; r < tile_heads; ++r) {
    const float sum = block_sum(rows[r].sum, floats);
    const RowOutput output(arguments, item, r, 0, sum, false);
    for_each<thread_elements>([&](int j) {
      const int d = j * threads + thread_index();
      if (d < value_dim) output.store(d, has_weight(sum) ? weighted.sums[r][j] / sum : 0);
    });
  }
}
