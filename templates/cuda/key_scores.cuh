// Scores in plain f32 arithmetic, for the kernels that look at each one. A work item has one token, a tile has one key
// for each thread, and a thread takes its key through `chunk_heads` heads at a time.

static_assert(tile_tokens == 1 && tile_keys == threads);
static_assert(tile_heads % resident_heads == 0 && resident_heads % chunk_heads == 0);

using Queries = float[resident_heads][depth];

DEVICE void load_queries(const Arguments& arguments, const WorkItem& item, int first_row, Queries& queries) {
  __syncthreads();
#pragma unroll 1
  for (int r = warp_index(); r < resident_heads; r += warps) load_query(arguments, item, first_row + r, queries[r]);
  __syncthreads();
}

// Of a key that exists, before the mask.
DEVICE void score_key(const Arguments& arguments, const WorkItem& item, int k_idx, int first_row,
                      const Queries& queries, float (&scores)[chunk_heads]) {
  const Sequence& sequence = item.tile.sequence;
  const auto add = [&](int d, float element) {
#pragma unroll
    for (int i = 0; i < chunk_heads; ++i) scores[i] += element * queries[first_row % resident_heads + i][d];
  };
  for (float& logit : scores) logit = 0;
  const auto k = k_rows(arguments);
  const auto* key = key_row(k, arguments, item, k_idx);
#pragma unroll 4
  for (int d = 0; d < head_dim; ++d) add(d, k.load(key, d) * k_scale(arguments, sequence, item.first_head, k_idx, d));
  const auto k_pe = k_pe_rows(arguments);
  for (int d = 0; d < pe_dim; ++d) add(head_dim + d, k_pe.load(key_row(k_pe, arguments, item, k_idx), d));
#pragma unroll
  for (int i = 0; i < chunk_heads; ++i)
    scores[i] = score(arguments, sequence, item.row(arguments, first_row + i), k_idx, scores[i]);
}
