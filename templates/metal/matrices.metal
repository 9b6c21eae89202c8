// The product ABt of queries and keys on 8x8 SIMD-group matrices. Queries and scores stay in registers. The SIMD-groups
// divide the rows and, for heads too wide for one, the columns.
//
// The order of a head's columns matters to no product, so `run` matrices interleave: column `c` of matrix `j` stands
// for column `run * c + j` of a block. What a lane needs for all of them is then contiguous, and K is read by vectors
// without being transposed.
// Needs: block_rows, column_simds, Operand, Row, run, slice_width, tile_keys.

#pragma once

#include "gpu/block.h"
#include "metal/simdgroup_matrix.metal"
#include "metal/staging.metal"

constant constexpr int block_width = 8 * run;
constant constexpr int block_stride = block_width * column_simds;
constant constexpr int row_simds = warps / column_simds;
constant constexpr int row_blocks = block_rows / 8 / row_simds;  // A SIMD-group's shares.
constant constexpr int key_blocks = tile_keys / 8;
constant constexpr int depth_blocks = ceil_div(depth, block_stride);
constant constexpr int slice_blocks = slice_width / block_stride;
constant constexpr int score_pairs = row_blocks * key_blocks;
constant constexpr int exchange_pairs = column_simds == 1 ? 1 : threads * score_pairs;
static_assert(slice_blocks * block_stride == slice_width, "blocks must fill a slice");

using Run = vec<Operand, run>;

// The lanes of a matrix row differ in bits 0 and 3, and those of a column in the others.
INLINE float max_over_row(float x) {
  x = max(x, shuffle_xor(x, 1));
  return max(x, shuffle_xor(x, 8));
}

template <class T>
INLINE T sum_over_row(T x) {
  x += shuffle_xor(x, 1);
  return x + shuffle_xor(x, 8);
}

INLINE float2 sum_over_column(float2 x) {
  x += shuffle_xor(x, 2);
  x += shuffle_xor(x, 4);
  return x + shuffle_xor(x, 16);
}

// What a thread holds of the matrices.
struct Holding {
  INLINE Holding() thread : row(lane_row()),
                            column(lane_column()),
                            first_row(warp_index() / column_simds * 8 * row_blocks + row),
                            first_column(warp_index() % column_simds * block_width) {}

  INLINE int tile_row(int m) const thread { return first_row + 8 * m; }
  // Of element `i` among the lane's scores of a row.
  INLINE int tile_key(int i) const thread { return i / 2 * 8 + column + i % 2; }
  INLINE int block_column(int block) const thread { return block * block_stride + first_column; }

  int row, column;
  int first_row, first_column;
};

constant constexpr int lane_keys = 2 * key_blocks;

// A lane's share of a tile's products, and then of its weights.
struct Scores {
  INLINE float get(int m, int i) const thread { return pairs[m][i / 2][i % 2]; }
  INLINE void set(int m, int i, float value) thread { pairs[m][i / 2][i % 2] = value; }

  float2 pairs[row_blocks][key_blocks];
};

// `block_rows` rows of queries. All threads call its methods together.
class QueryMatrices {
 public:
  INLINE void load(constant Arguments& arguments, const thread WorkItem& item, int first_row) thread {
    const Holding own;
#pragma unroll
    for (int m = 0; m < row_blocks; ++m) {
      rows[m] = item.row(arguments, first_row + own.tile_row(m));
      const Query query(arguments, item, first_row + own.tile_row(m));
      for_each<depth_blocks, run / 2>([&](int block, int i) {
        const int d = own.block_column(block) + run * own.column + 4 * i;
        quads_[m][block][i] = to_operands(query.quad(arguments, item, d));
      });
    }
  }

  INLINE Scores multiply(constant Arguments& arguments, const thread WorkItem& item, const thread Stager& stager,
                         const threadgroup Quad* slice, threadgroup float2* exchange) const thread {
    Scores scores = {};
#pragma unroll
    for (int block = 0; block < depth_blocks; ++block) {
      if (block % slice_blocks == 0) stager.keys(arguments, item, block * block_stride, depth_blocks * block_stride);
      multiply_ABt(Holding(), slice, block, scores);
    }
    if constexpr (column_simds > 1) join_columns(exchange, scores);
    return scores;
  }

  Row rows[row_blocks];

 private:
  INLINE void multiply_ABt(Holding own, const threadgroup Quad* slice, int block, thread Scores& scores) const thread {
    const int column = own.block_column(block % slice_blocks) + run * own.row;
#pragma unroll
    for (int n = 0; n < key_blocks; ++n) {
      const Run first = read_slice<run>(slice, 8 * n + own.column, column);
      const Run second = read_slice<run>(slice, 8 * n + own.column + 1, column);
      for_each<row_blocks, run>([&](int m, int j) {
        const float2 left = float2(element(m, block, j), element(m, block, run + j));
        scores.pairs[m][n] = multiply_add(left, float2(float(first[j]), float(second[j])), scores.pairs[m][n]);
      });
    }
  }

  INLINE float element(int m, int block, int i) const thread { return float(quads_[m][block][i / 4][i % 4]); }

  // Every SIMD-group of a row sums in the same order, and so gets the same weights.
  static INLINE void join_columns(threadgroup float2* exchange, thread Scores& scores) {
    const int own = thread_index();
    for_each<score_pairs>([&](int i) { exchange[i * threads + own] = scores.pairs[i / key_blocks][i % key_blocks]; });
    block_barrier();
    const int first = own - 32 * (warp_index() % column_simds);
#pragma unroll
    for (int i = 0; i < score_pairs; ++i) {
      float2 sum = 0;
      for_each<column_simds>([&](int partner) { sum += exchange[i * threads + first + 32 * partner]; });
      scores.pairs[i / key_blocks][i % key_blocks] = sum;
    }
  }

  Quad quads_[row_blocks][depth_blocks][run / 2];
};
