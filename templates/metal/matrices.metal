// The first product on 8x8 SIMD-group matrices. Queries and scores stay in registers. The SIMD-groups divide the rows
// and, for heads too wide for one, the columns.
//
// A lane holds two neighbours in one row of a matrix. The order of a head's columns matters to no product, so `run`
// matrices interleave: column `c` of matrix `j` stands for column `run * c + j` of a block. What a lane needs for all
// of them is then contiguous, and K is read by vectors without being transposed.

constant constexpr int block_width = 8 * run;
constant constexpr int block_stride = block_width * column_simds;
constant constexpr int row_simds = simds / column_simds;
constant constexpr int row_blocks = block_rows / 8 / row_simds;  // A SIMD-group's shares.
constant constexpr int key_blocks = tile_keys / 8;
constant constexpr int depth_blocks = ceil_div(depth, block_stride);
constant constexpr int slice_blocks = slice_width / block_stride;
constant constexpr int score_pairs = row_blocks * key_blocks;
constant constexpr int exchange_pairs = column_simds == 1 ? 1 : threads * score_pairs;
static_assert(slice_blocks * block_stride == slice_width, "blocks must fill a slice");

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

// The lanes of a matrix row differ in bits 0 and 3, and those of a column in the others.
INLINED float max_over_row(float x) {
  x = max(x, simd_shuffle_xor(x, ushort(1)));
  return max(x, simd_shuffle_xor(x, ushort(8)));
}

INLINED float sum_over_row(float x) {
  x += simd_shuffle_xor(x, ushort(1));
  return x + simd_shuffle_xor(x, ushort(8));
}

INLINED float2 sum_over_column(float2 x) {
  x += simd_shuffle_xor(x, ushort(2));
  x += simd_shuffle_xor(x, ushort(4));
  return x + simd_shuffle_xor(x, ushort(16));
}

// What a thread holds of the matrices.
struct Holding {
  INLINED explicit Holding(const thread WorkItem& item) thread
      : row((item.lane >> 2 & 4) + (item.lane >> 1 & 3)),
        column((item.lane >> 1 & 4) + (item.lane & 1) * 2),
        first_row(item.simd / column_simds * 8 * row_blocks + row),
        first_column(item.simd % column_simds * block_width) {}

  INLINED int tile_row(int m) const thread { return first_row + 8 * m; }
  // Of element `i` among the lane's scores of a row.
  INLINED int tile_key(int i) const thread { return i / 2 * 8 + column + i % 2; }
  INLINED int block_column(int block) const thread { return block * block_stride + first_column; }

  // Of this lane's first element. The specification leaves it open, but all of Apple's GPUs agree.
  int row, column;
  int first_row, first_column;
};

constant constexpr int lane_keys = 2 * key_blocks;

// A lane's share of a tile's products, and then of its weights.
struct Scores {
  INLINED float get(int m, int i) const thread { return pairs[m][i / 2][i % 2]; }
  INLINED void set(int m, int i, float value) thread { pairs[m][i / 2][i % 2] = value; }

  float2 pairs[row_blocks][key_blocks];
};

// `block_rows` rows of queries. All threads call its methods together.
class QueryMatrices {
 public:
  INLINED void load(const thread WorkItem& item, int first_row) thread {
    const Holding own(item);
    UNROLL for (int m = 0; m < row_blocks; ++m) {
      rows[m] = item.row(first_row + own.tile_row(m));
      const Query query(item, first_row + own.tile_row(m));
      UNROLL for (int block = 0; block < depth_blocks; ++block) {
        UNROLL for (int i = 0; i < run / 2; ++i) quads_[m][block][i] =
            to_operands(query.quad(item, own.block_column(block) + run * own.column + 4 * i));
      }
    }
  }

  INLINED Scores multiply(const thread WorkItem& item, const thread Stager& stager, const threadgroup Quad* slice,
                          threadgroup float2* exchange) const thread {
    Scores scores = {};
    UNROLL for (int block = 0; block < depth_blocks; ++block) {
      if (block % slice_blocks == 0) stager.keys(item, block * block_stride, depth_blocks * block_stride);
      multiply_block(Holding(item), slice, block, scores);
    }
    if constexpr (column_simds > 1) join_columns(item, exchange, scores);
    return scores;
  }

  Row rows[row_blocks];

 private:
  INLINED void multiply_block(Holding own, const threadgroup Quad* slice, int block,
                              thread Scores& scores) const thread {
    const int column = own.block_column(block % slice_blocks) + run * own.row;
    UNROLL for (int n = 0; n < key_blocks; ++n) {
      const Run first = read_slice<run>(slice, 8 * n + own.column, column);
      const Run second = read_slice<run>(slice, 8 * n + own.column + 1, column);
      UNROLL for (int m = 0; m < row_blocks; ++m) {
        UNROLL for (int j = 0; j < run; ++j) {
          const float2 left = float2(element(m, block, j), element(m, block, run + j));
          scores.pairs[m][n] = multiply_add(left, float2(float(first[j]), float(second[j])), scores.pairs[m][n]);
        }
      }
    }
  }

  INLINED float element(int m, int block, int i) const thread { return float(quads_[m][block][i / 4][i % 4]); }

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

  Quad quads_[row_blocks][depth_blocks][run / 2];
};
