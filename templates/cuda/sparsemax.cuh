// A key's gap is how far its score lies below the row's peak, and its weight is what the gap leaves of the margin. One
// pass over the keys finds the peak. Each further one sets the margin to `(1 + sum of gaps) / count` over the keys
// within it, until it stops falling (Michelot's method). The last weighs the values. No score is stored.

constexpr int thread_elements = ceil_div(value_dim, threads);
static_assert(chunk_heads == tile_heads);

struct Shared {
  Queries queries;
  float weights[tile_heads][tile_keys];
};
static_assert(sizeof(Shared) == shared_bytes);

// Hidden keys get -inf.
DEVICE void score_tile(const Arguments& arguments, const WorkItem& item, KeyTile tile, const Queries& queries,
                       float (&scores)[tile_heads]) {
  const int k_idx = key_at(arguments, item, tile.first_key() + threadIdx.x);
  const bool exists = key_exists(arguments, item.tile.sequence, k_idx);
  if (exists) score_key(arguments, item, k_idx, 0, queries, scores);
#pragma unroll
  for (int r = 0; r < tile_heads; ++r) {
    const bool visible =
        exists && (tile.is_full() || mask(arguments, item.tile.sequence, item.row(arguments, r), k_idx));
    if (!visible) scores[r] = minus_infinity();
  }
}

// Most keys have no weight, and their values are never read.
DEVICE void add_values(const Arguments& arguments, const WorkItem& item, KeyTile tile, const Shared& shared,
                       float (&weighted)[tile_heads][thread_elements]) {
  const auto v = v_rows(arguments);
#pragma unroll 1
  for (int key = 0; key < tile_keys; ++key) {
    bool counts = false;
    for (const auto& weights : shared.weights) counts |= weights[key] > 0;
    if (!counts) continue;
    const int k_idx = key_at(arguments, item, tile.first_key() + key);
#pragma unroll
    for (int j = 0; j < thread_elements; ++j) {
      const int d = j * threads + threadIdx.x;
      if (d >= value_dim) continue;
      const float value = v.load(key_row(v, arguments, item, k_idx), d) *
                          v_scale(arguments, item.tile.sequence, item.first_head, k_idx, d);
#pragma unroll
      for (int r = 0; r < tile_heads; ++r) weighted[r][j] += shared.weights[r][key] * value;
    }
  }
}

// A row's threshold, and what this thread has seen of the row in the current pass.
struct RowSearch {
  float peak = lowest_float;
  float margin = 1;
  float sum = 0;  // Of gaps, and in the last pass of weights.
  int count = 0;

  // Returns whether the margin fell.
  DEVICE bool tighten() {
    const float bound = (1 + sum_of_block(sum)) / sum_of_block(count);
    const bool fell = bound < margin;
    if (fell) margin = bound;
    sum = count = 0;
    return fell;
  }
};

extern "C" __global__ void __launch_bounds__(threads) sparsemax(const __grid_constant__ Arguments arguments) {
  extern __shared__ float shared_memory[];
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory);
  await_earlier_step();
  const WorkItem item(arguments, block_index());
  if (item.is_idle()) return;
  load_queries(arguments, item, 0, shared.queries);
  RowSearch rows[tile_heads];
  float weighted[tile_heads][thread_elements] = {};

  // The passes share one copy of the scores' code, so that each sees the same bits.
  enum class Pass { peak, margin, values, done };
#pragma unroll 1
  for (Pass pass = Pass::peak; pass != Pass::done;) {
    KeyWalk walk(arguments, item);
    while (true) {
      const KeyTile tile = walk.next(arguments, item);
      if (!tile.exists()) break;
      float scores[tile_heads];
      score_tile(arguments, item, tile, shared.queries, scores);
#pragma unroll
      for (int r = 0; r < tile_heads; ++r) {
        RowSearch& row = rows[r];
        const float gap = row.peak - scores[r];
        if (pass == Pass::peak) row.peak = fmaxf(row.peak, scores[r]);
        if (pass == Pass::margin && gap < row.margin) row.sum += gap, ++row.count;
        if (pass == Pass::values) row.sum += shared.weights[r][threadIdx.x] = gap >= row.margin ? 0 : row.margin - gap;
      }
      if (pass != Pass::values) continue;
      __syncthreads();
      add_values(arguments, item, tile, shared, weighted);
      __syncthreads();
    }
    bool repeats = false;
#pragma unroll
    for (RowSearch& row : rows) {
      if (pass == Pass::peak) row.peak = reduce_block(row.peak, [](float a, float b) { return fmaxf(a, b); });
      if (pass == Pass::margin) repeats |= row.tighten();
    }
    if (!repeats) pass = Pass(int(pass) + 1);
  }

#pragma unroll
  for (int r = 0; r < tile_heads; ++r) {
    // Dividing by the weights' sum removes the margin's rounding, which every weight shares.
    const float sum = sum_of_block(rows[r].sum);
    const RowOutput output(arguments, item, r, 0, sum, false);
#pragma unroll
    for (int j = 0; j < thread_elements; ++j) {
      const int d = j * threads + threadIdx.x;
      if (d < value_dim) output.store(d, has_weight(sum) ? weighted[r][j] / sum : 0);
    }
  }
}
