// Whole matrices in a warp's registers, in the layout that mma.sync and wgmma share.
// Needs: OperandFormat.

#pragma once

#include "cuda/fragments.cuh"

// A warp's matrix of sums. A thread holds two rows of every sixteen, and two columns of every eight.
template <int rows, int columns>
struct WarpMatrix {
  static constexpr int thread_rows = rows / 8;
  static constexpr int thread_columns = columns / 4;

  static INLINE int row_of(int i) { return 8 * i + lane_index() / 4; }
  static INLINE int column_of(int j) { return j / 2 * 8 + lane_index() % 4 * 2 + j % 2; }
  INLINE float& operator()(int i, int j) { return blocks[i / 2][j / 2][i % 2 * 2 + j % 2]; }

  template <class Body>
  INLINE void each(Body body) {
    for_each<thread_columns, thread_rows>([&](int j, int i) { body(i, j, (*this)(i, j)); });
  }

  Accumulator blocks[rows / 16][columns / 8];
};

// The result of one product has just the layout of the next one's A.
template <int rows, int keys>
struct Weights {
  INLINE void assign(WarpMatrix<rows, keys>& scores) {
    for_each<rows / 16, keys / 4>([&](int m, int i) {
      const float* pair = scores.blocks[m][i / 2] + i % 2 * 2;
      blocks[m][i / 4].quarters[i % 4] = OperandFormat::pack(pair[0], pair[1]);
    });
  }

  Fragment blocks[rows / 16][keys / 16];
};
