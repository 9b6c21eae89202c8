// Attention on mma.sync. The warps of a block divide three things among them: the query rows; the keys of a tile, so
// that the few rows of decoding still occupy several warps; and the columns of a V too wide for one warp's registers.

constexpr int row_warps = threads / 32 / (key_warps * column_warps);
constexpr int row_blocks = block_rows / row_warps / 16;  // A warp's share, in blocks of 16.
constexpr int key_blocks = tile_keys / key_warps / 16;
constexpr int thread_rows = 2 * row_blocks;
// Column warps interleave within every slice, so that each has work in all of them.
constexpr int column_blocks = ceil_div(value_columns, 16 * column_warps);
static_assert(row_blocks * row_warps * 16 == block_rows && key_blocks * key_warps * 16 == tile_keys &&
              tile_rows <= block_rows);
static_assert(value_slice % (16 * column_warps) == 0);

// A row's reference score lags its maximum by up to this many doublings, which makes rescaling rare.
constexpr float reference_slack = 8;

// One warp's part of the block's rows. Thread row `i` is row `8 * i + lane / 4` of them.
class WarpAttention {
 public:
  DEVICE WarpAttention(const Arguments& arguments, const WorkItem& item, QueryTile queries)
      : arguments_(arguments), item_(item), queries_(queries) {
#pragma unroll
    for (int i = 0; i < thread_rows; ++i) {
      rows_[i] = item.row(arguments, row_of(i));
      references_[i] = initial_reference;
    }
    if constexpr (queries_in_registers) {
#pragma unroll
      for (int i = 0; i < row_blocks * (depth / 16); ++i)
        held_queries_[i] = queries.as_left(first_row() + i % row_blocks * 16, i / row_blocks * 16);
    }
  }

  DEVICE void attend(Pipeline& pipeline) {
    Accumulator scores[row_blocks][2 * key_blocks] = {};
    Slice slice;
    unrolled<key_slices>([&](auto index) {
      slice = pipeline.take<index>();
      multiply_keys(slice, index * key_slice, scores);
    });

    const KeyTile tile = pipeline.tile();
    if (tile.full && all_mapped(tile)) {
      apply_score<false>(tile, scores);
    } else {
      apply_score<true>(tile, scores);
    }
    if constexpr (uses_softmax) exponentiate(scores);
    // The first product's result has just the layout of the second's left operand.
    Fragment weights[row_blocks][key_blocks];
    for_each<row_blocks, key_blocks * 4>([&](int m, int i) {
      const float* pair = scores[m][i / 2] + i % 2 * 2;
      weights[m][i / 4].quarters[i % 4] = QFormat::encode_pair(pair[0], pair[1]);
    });

    if constexpr (value_is_key) multiply_values(slice, 0, value_columns, weights);
    unrolled<value_slices>([&](auto index) {
      multiply_values(pipeline.take<key_slices + index>(), index * value_slice, value_slice, weights);
    });
  }

  // Leaves the state over all keys in the first of the warps that divided them. Overwrites shared memory.
  DEVICE void join_key_warps(float* shared) {
    constexpr int per_row = 2 + 4 * column_blocks;
    constexpr int per_warp = 32 * thread_rows * per_row;
    static_assert((threads / 32 - threads / 32 / key_warps) * per_warp * sizeof(float) <= shared_bytes);
    const auto state_of = [&](int partner, int i) {
      return shared + (warp_index() / key_warps * (key_warps - 1) + partner - 1) * per_warp + 32 * i * per_row +
             lane_index();
    };
    await_copies<0>();
    if (key_warp() > 0) {
      for_each<thread_rows, per_row>([&](int i, int j) {
        state_of(key_warp(), i)[32 * j] = j == 0 ? references_[i] : j == 1 ? sums_[i] : output(i, j - 2);
      });
    }
    __syncthreads();
    if (key_warp() > 0) return;
    for_each<key_warps - 1, thread_rows>([&](int partner, int i) {
      const float* other = state_of(partner + 1, i);
      const float joint = fmaxf(references_[i], other[0]);
      const float own_factor = correction(references_[i], joint);
      const float other_factor = correction(other[0], joint);
      references_[i] = joint;
      sums_[i] = sums_[i] * own_factor + other[32] * other_factor;
      for_each<1, 4 * column_blocks>(
          [&](int, int j) { output(i, j) = output(i, j) * own_factor + other[32 * (j + 2)] * other_factor; });
    });
  }

  DEVICE void write() {
    if (key_warp() > 0) return;
#pragma unroll
    for (int i = 0; i < thread_rows; ++i) {
      const bool leader = lane_index() % 4 == 0 && column_warp() == 0;
      write_row(arguments_, item_, row_of(i), references_[i], sum_of_lanes(sums_[i], 4), leader,
                [&](const auto& target) {
                  for_each<column_blocks, 2>([&](int block, int half) {
                    const int d = column_of(block) + 8 * half;
                    if (d < value_dim)
                      target.store_pair(d + lane_index() % 4 * 2, output(i, 4 * block + 2 * half),
                                        output(i, 4 * block + 2 * half + 1));
                  });
                });
    }
  }

 private:
  using Scores = Accumulator[row_blocks][2 * key_blocks];

  template <int outer, int inner, class Body>
  static DEVICE void for_each(Body body) {
#pragma unroll
    for (int i = 0; i < outer * inner; ++i) body(i / inner, i % inner);
  }

  static DEVICE int key_warp() { return warp_index() % key_warps; }
  static DEVICE int column_warp() { return warp_index() / key_warps % column_warps; }
  static DEVICE int first_row() {
    return row_warps == 1 ? 0 : warp_index() / (key_warps * column_warps) * row_blocks * 16;
  }
  static DEVICE int first_key() { return key_warp() * key_blocks * 16; }
  static DEVICE int row_of(int i) { return first_row() + 8 * i + lane_index() / 4; }
  static DEVICE int column_of(int block) { return 16 * (block * column_warps + column_warp()); }

  // Element `j` of those that this thread holds of its row `i`.
  static DEVICE float& element(Scores& scores, int i, int j) { return scores[i / 2][j / 2][i % 2 * 2 + j % 2]; }
  DEVICE float& output(int i, int j) { return outputs_[i / 2][j / 2][i % 2 * 2 + j % 2]; }

  DEVICE void multiply_keys(Slice keys, int first_column, Scores& scores) const {
#pragma unroll
    for (int column = 0; column < key_slice && first_column + column < depth; column += 16) {
      Fragment queries[row_blocks];
#pragma unroll
      for (int m = 0; m < row_blocks; ++m) {
        const int d = first_column + column;
        queries[m] =
            queries_in_registers ? held_queries_[d / 16 * row_blocks + m] : queries_.as_left(first_row() + 16 * m, d);
      }
#pragma unroll
      for (int n = 0; n < key_blocks; ++n) {
        const Fragment right = keys.as_right_transposed(first_key() + 16 * n, column);
        for_each<row_blocks, 2>(
            [&](int m, int half) { multiply_add(scores[m][2 * n + half], queries[m], right, half); });
      }
    }
  }

  DEVICE bool all_mapped(KeyTile tile) const {
    if constexpr (!is_paged) return true;
    bool mapped = true;
#pragma unroll
    for (int key = 0; key < 16 * key_blocks; key += 32) {
      mapped &= key_mapped(arguments_, item_.tile.sequence,
                           tile.first_key() + first_key() + min(key + lane_index(), 16 * key_blocks - 1));
    }
    return __all_sync(all_lanes, mapped);
  }

  // Leaves scores in units of log2, but for a factor of `deferred_scale`.
  template <bool masked>
  DEVICE void apply_score(KeyTile tile, Scores& scores) const {
    const Sequence& sequence = item_.tile.sequence;
    for_each<4 * key_blocks, thread_rows>([&](int j, int i) {
      const int k_idx = tile.first_key() + first_key() + j / 2 * 8 + lane_index() % 4 * 2 + j % 2;
      float& value = element(scores, i, j);
      if constexpr (!score_is_plain) {
        value = score(arguments_, sequence, rows_[i], k_idx, value * scale(arguments_, sequence, rows_[i]));
        if constexpr (uses_softmax) value = __fmul_rn(value, log2_e);
      }
      if (masked && !(key_exists(arguments_, sequence, k_idx) & mask(arguments_, sequence, rows_[i], k_idx)))
        value = hidden_score();
    });
  }

  // A constant scale on an unchanged score costs nothing here, where it joins the subtraction of the reference.
  DEVICE float deferred_scale() const {
    return score_is_plain ? scale(arguments_, item_.tile.sequence, rows_[0]) * log2_e : 1;
  }

  DEVICE void exponentiate(Scores& scores) {
    float references[thread_rows];
    bool moved = false;
#pragma unroll
    for (int i = 0; i < thread_rows; ++i) {
      float largest = element(scores, i, 0);
      for_each<1, 4 * key_blocks>([&](int, int j) { largest = fmaxf(largest, element(scores, i, j)); });
      largest = max_of_lanes(largest, 4) * deferred_scale();
      references[i] = largest - references_[i] > reference_slack ? largest : references_[i];
      moved |= references[i] != references_[i];
    }
    if (__any_sync(all_lanes, moved)) {
#pragma unroll
      for (int i = 0; i < thread_rows; ++i) {
        const float factor = correction(references_[i], references[i]);
        references_[i] = references[i];
        sums_[i] *= factor;
        for_each<1, 4 * column_blocks>([&](int, int j) { output(i, j) *= factor; });
      }
    }
    for_each<thread_rows, 4 * key_blocks>([&](int i, int j) {
      float& value = element(scores, i, j);
      value = fast_exp2(fmaf(value, deferred_scale(), -references_[i]));
      sums_[i] += value;
    });
  }

  DEVICE void multiply_values(Slice values, int first_column, int columns,
                              const Fragment (&weights)[row_blocks][key_blocks]) {
    for_each<key_blocks, column_blocks>([&](int n, int block) {
      const int column = 16 * block * column_warps - first_column;
      if (column < 0 || column >= columns) return;
      if (value_columns % (16 * column_warps) != 0 && column_of(block) >= value_columns) return;
      const Fragment right = values.as_right(first_key() + 16 * n, column + 16 * column_warp());
      for_each<row_blocks, 2>(
          [&](int m, int half) { multiply_add(outputs_[m][2 * block + half], weights[m][n], right, half); });
    });
  }

  const Arguments& arguments_;
  const WorkItem& item_;
  QueryTile queries_;
  Fragment held_queries_[queries_in_registers ? row_blocks * (depth / 16) : 1];
  Row rows_[thread_rows];
  float references_[thread_rows];
  float sums_[thread_rows] = {};  // This thread's share.
  Accumulator outputs_[row_blocks][2 * column_blocks] = {};
};

extern "C" __global__ void __launch_bounds__(threads, occupancy) mma(const __grid_constant__ Arguments arguments) {
  extern __shared__ __align__(128) float shared_memory[];
  // In shared memory, what is the same for the whole block takes no registers in the main loop.
  __shared__ __align__(8) u8 item_bytes[sizeof(WorkItem)];
  WorkItem& item = *reinterpret_cast<WorkItem*>(item_bytes);
  if (threadIdx.x == 0) item = WorkItem(arguments);
  __syncthreads();
  if (item.is_idle()) return;
  Pipeline pipeline(arguments, item, __cvta_generic_to_shared(shared_memory));
  WarpAttention warp(arguments, item, pipeline.queries());
  for (; pipeline.tile().exists(); pipeline.advance()) warp.attend(pipeline);
  if constexpr (key_warps > 1) warp.join_key_warps(shared_memory);
  warp.write();
}
