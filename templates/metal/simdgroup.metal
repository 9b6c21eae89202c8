// Attention on 8x8 SIMD-group matrices. Queries, scores and outputs stay in registers. The SIMD-groups divide the rows
// and, for heads too wide for one, the columns of both products.
//
// A lane holds two neighbours in one row of a matrix. The order of a head's columns matters to neither product, so
// `run` matrices interleave: column `c` of matrix `j` stands for column `run * c + j` of a block. What a lane needs for
// all of them is then contiguous, and K is read by vectors without being transposed.

constant constexpr int block_width = 8 * run;
constant constexpr int block_stride = block_width * column_simds;
constant constexpr int row_blocks = block_rows / 8 / (simds / column_simds);  // A SIMD-group's shares.
constant constexpr int key_blocks = tile_keys / 8;
constant constexpr int depth_blocks = ceil_div(depth, block_stride);
constant constexpr int value_blocks = ceil_div(value_dim, block_stride);
constant constexpr int slice_blocks = slice_width / block_stride;
constant constexpr int score_pairs = row_blocks * key_blocks;
static_assert(slice_blocks * block_stride == slice_width && tile_rows <= block_rows, "blocks must fill a tile");

using Run = vec<Operand, run>;

// Each argument is this lane's two elements of a matrix.
INLINED float2 multiply_add(float2 left, float2 right, float2 sum) {
  metal::simdgroup_float8x8 a, b, c, d;
  UNROLL for (int i = 0; i < 2; ++i) {
    a.thread_elements()[i] = left[i];
    b.thread_elements()[i] = right[i];
    c.thread_elements()[i] = sum[i];
  }
  metal::simdgroup_multiply_accumulate(d, a, b, c);
  return float2(d.thread_elements()[0], d.thread_elements()[1]);
}

// The lanes of a matrix row differ in bits 0 and 3.
INLINED float max_over_row(float x) {
  x = max(x, simd_shuffle_xor(x, ushort(1)));
  return max(x, simd_shuffle_xor(x, ushort(8)));
}

INLINED float sum_over_row(float x) {
  x += simd_shuffle_xor(x, ushort(1));
  return x + simd_shuffle_xor(x, ushort(8));
}

class MatrixAttention {
 public:
  INLINED explicit MatrixAttention(const thread WorkItem& item) thread
      : row_((item.lane >> 2 & 4) + (item.lane >> 1 & 3)),
        column_((item.lane >> 1 & 4) + (item.lane & 1) * 2),
        first_row_(item.simd / column_simds * 8 * row_blocks + row_),
        first_column_(item.simd % column_simds * block_width) {
    UNROLL for (int m = 0; m < row_blocks; ++m) {
      rows_[m] = item.row(first_row_ + 8 * m);
      const Query query(item, first_row_ + 8 * m);
      UNROLL for (int block = 0; block < depth_blocks; ++block) {
        UNROLL for (int i = 0; i < run / 2; ++i) queries_[m][block][i] =
            to_operands(query.quad(item, block_column(block) + run * column_ + 4 * i));
      }
    }
  }

  INLINED void attend(const thread WorkItem& item, const thread KeyWalk& walk, threadgroup Quad* slice,
                      threadgroup float2* exchange) thread {
    const Stager stager(item, slice, walk.first_key());
    Scores scores = {};
    UNROLL for (int block = 0; block < depth_blocks; ++block) {
      if (block % slice_blocks == 0) stager.keys(item, block * block_stride, depth_blocks * block_stride);
      multiply_keys(slice, block, scores);
    }
    if constexpr (column_simds > 1) join_columns(item, exchange, scores);

    if (walk.is_full_and_mapped(item)) {
      apply_score(item, walk.first_key(), true, scores);
    } else {
      apply_score(item, walk.first_key(), false, scores);
    }
    if constexpr (uses_softmax) exponentiate(scores);

    UNROLL for (int block = 0; block < value_blocks; ++block) {
      if (block % slice_blocks == 0) stager.values(item, block * block_stride, value_blocks * block_stride);
      multiply_values(slice, block, scores);
    }
  }

  INLINED void write(const thread WorkItem& item) const thread {
    UNROLL for (int m = 0; m < row_blocks; ++m) {
      const RowOutput output(item, first_row_ + 8 * m, states_[m].reference, sum_over_row(states_[m].sum),
                             column_ == 0 && first_column_ == 0, item.share.parts > 1);
      UNROLL for (int block = 0; block < value_blocks; ++block) {
        UNROLL for (int i = 0; i < 2 * run; ++i)
            output.store(item, block_column(block) + run * column_ + i, outputs_[m][block][i % run][i / run]);
      }
    }
  }

 private:
  struct Scores {
    float2 pairs[row_blocks][key_blocks];
  };

  INLINED int block_column(int block) const thread { return block * block_stride + first_column_; }

  INLINED void multiply_keys(const threadgroup Quad* slice, int block, thread Scores& scores) const thread {
    const int column = block_column(block % slice_blocks) + run * row_;
    UNROLL for (int n = 0; n < key_blocks; ++n) {
      const Run first = read_slice<run>(slice, 8 * n + column_, column);
      const Run second = read_slice<run>(slice, 8 * n + column_ + 1, column);
      UNROLL for (int m = 0; m < row_blocks; ++m) {
        UNROLL for (int j = 0; j < run; ++j) {
          const float2 left = float2(query(m, block, j), query(m, block, run + j));
          scores.pairs[m][n] = multiply_add(left, float2(float(first[j]), float(second[j])), scores.pairs[m][n]);
        }
      }
    }
  }

  INLINED float query(int m, int block, int i) const thread { return float(queries_[m][block][i / 4][i % 4]); }

  // Every SIMD-group of a row sums in the same order, and so gets the same weights.
  static INLINED void join_columns(const thread WorkItem& item, threadgroup float2* exchange, thread Scores& scores) {
    const int own = 32 * item.simd + item.lane;
    UNROLL for (int i = 0; i < score_pairs; ++i) exchange[i * threads + own] =
        scores.pairs[i / key_blocks][i % key_blocks];
    threadgroup_barrier(mem_flags::mem_threadgroup);
    const int first = own - 32 * (item.simd % column_simds);
    UNROLL for (int i = 0; i < score_pairs; ++i) {
      float2 sum = 0;
      UNROLL for (int partner = 0; partner < column_simds; ++partner) sum +=
          exchange[i * threads + first + 32 * partner];
      scores.pairs[i / key_blocks][i % key_blocks] = sum;
    }
  }

  INLINED void apply_score(const thread WorkItem& item, int first_key, bool visible,
                           thread Scores& scores) const thread {
    UNROLL for (int m = 0; m < row_blocks; ++m) {
      UNROLL for (int n = 0; n < key_blocks; ++n) {
        const int k_idx = first_key + 8 * n + column_;
        const float2 pair = scores.pairs[m][n];
        scores.pairs[m][n] = float2(exponent_of(item, rows_[m], k_idx, pair[0], visible),
                                    exponent_of(item, rows_[m], k_idx + 1, pair[1], visible));
      }
    }
  }

  INLINED void exponentiate(thread Scores& scores) thread {
    UNROLL for (int m = 0; m < row_blocks; ++m) {
      float largest = hidden_exponent;
      UNROLL for (int n = 0; n < key_blocks; ++n) largest =
          max(largest, max(scores.pairs[m][n][0], scores.pairs[m][n][1]));
      const float factor = states_[m].admit(max_over_row(largest));
      if (simd_any(factor != 1)) {
        UNROLL for (int i = 0; i < value_blocks * run; ++i) outputs_[m][i / run][i % run] *= factor;
      }
      UNROLL for (int i = 0; i < 2 * key_blocks; ++i) scores.pairs[m][i / 2][i % 2] =
          states_[m].weigh(scores.pairs[m][i / 2][i % 2]);
    }
  }

  INLINED void multiply_values(const threadgroup Quad* slice, int block, const thread Scores& weights) thread {
    const int column = block_column(block % slice_blocks) + run * column_;
    UNROLL for (int n = 0; n < key_blocks; ++n) {
      const Run first = read_slice<run>(slice, 8 * n + row_, column);
      const Run second = read_slice<run>(slice, 8 * n + row_, column + run);
      UNROLL for (int m = 0; m < row_blocks; ++m) {
        UNROLL for (int j = 0; j < run; ++j) {
          outputs_[m][block][j] =
              multiply_add(weights.pairs[m][n], float2(float(first[j]), float(second[j])), outputs_[m][block][j]);
        }
      }
    }
  }

  // Of this lane's first element. The specification leaves it open, but all of Apple's GPUs agree.
  int row_, column_;
  int first_row_, first_column_;
  Row rows_[row_blocks];
  Softmax states_[row_blocks];
  Quad queries_[row_blocks][depth_blocks][run / 2];
  float2 outputs_[row_blocks][value_blocks][run] = {};
};

KERNEL(simdgroup_attention) {
  threadgroup Quad slice[slice_quads];
  threadgroup float2 exchange[column_simds > 1 ? score_pairs * threads : 1];
  const WorkItem item(arguments, POSITION);
  if (item.is_idle()) return;
  MatrixAttention attention(item);
  for (KeyWalk walk(item); walk.advance(item);) attention.attend(item, walk, slice, exchange);
  attention.write(item);
}
