// Scores in plain f32 arithmetic, for the kernels that look at each one. A tile has one key for each thread, and a
// thread takes its key through `chunk_rows` rows at a time.
// Needs: chunk_rows, head_dim, pe_dim, resident_rows, score, tile_keys.

#pragma once

#include "gpu/attention/elements.h"
#include "gpu/attention/queries.h"
#include "gpu/block.h"

static_assert(tile_keys == threads, "a thread scores one key");
static_assert(tile_rows % resident_rows == 0 && resident_rows % chunk_rows == 0, "the rows divide evenly");

struct Queries {
  float rows[resident_rows][head_dim + pe_dim];
};

INLINE void load_queries(CONSTANT Arguments& arguments, const THREAD WorkItem& item, int first_row,
                         SHARED Queries& queries) {
  block_barrier();
#pragma unroll 1
  for (int r = warp_index(); r < resident_rows; r += warps) load_query(arguments, item, first_row + r, queries.rows[r]);
  block_barrier();
}

// The `chunk_rows` scores of a key that exists, before the mask.
INLINE void score_key(CONSTANT Arguments& arguments, const THREAD WorkItem& item, int k_idx, int first_row,
                      const SHARED Queries& queries, THREAD float* scores) {
  const auto add = [&](int d, float element) {
    for_each<chunk_rows>(
        [&](int i) { scores[i] = fma(element, queries.rows[first_row % resident_rows + i][d], scores[i]); });
  };
  for_each<chunk_rows>([&](int i) { scores[i] = 0; });
#pragma unroll 4
  for (int d = 0; d < head_dim; ++d) add(d, key_element(arguments, item, k_idx, d));
  for (int d = 0; d < pe_dim; ++d) add(head_dim + d, rotary_element(arguments, item, k_idx, d));
  for_each<chunk_rows>([&](int i) {
    scores[i] = score(arguments, item.tile.sequence, item.row(arguments, first_row + i), k_idx, scores[i]);
  });
}
