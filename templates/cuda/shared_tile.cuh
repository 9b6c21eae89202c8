// The swizzled layout of tiles in shared memory.

#pragma once

#include "cuda/sm80/instructions.cuh"

// 16-bit values in slabs of 64 columns. A slab's row is eight chunks of 16 bytes, permuted by the row's number so that
// the same chunk of eight rows meets every bank once.
template <int rows>
struct SharedTile {
  static constexpr int slab_columns = 64;
  static constexpr int row_bytes = 128;
  static constexpr int slab_bytes = rows * row_bytes;

  // Loads 16x16 matrices. All but one exclusive-or of the lane's address folds into the instruction's immediate.
  template <bool transposed>
  struct Matrices {
    // From the first matrix, in multiples of 16.
    INLINE Fragment at(int row, int column) const {
      return ldmatrix<transposed>((lane_address ^ column % slab_columns * 2) + column / slab_columns * slab_bytes +
                                  row * row_bytes);
    }

    u32 lane_address;
  };

  // The tile that starts at this slab.
  INLINE SharedTile slab(int index) const { return {base + index * slab_bytes}; }
  INLINE u32 chunk(u32 row, u32 index) const { return base + row * row_bytes + (index ^ row % 8) * 16; }
  INLINE u32 chunk_at(u32 row, u32 column) const { return slab(column / slab_columns).chunk(row, column / 8 % 8); }
  // Of the first row, which is not permuted.
  static INLINE int offset_of(int column) { return column / slab_columns * slab_bytes + column % slab_columns * 2; }

  // The matrices from `row`, as operands of AB and ABt. `column` lies in the first slab, and shares no bit with those
  // that are asked for later.
  INLINE Matrices<false> as_A(int row) const { return {chunk(lane_index() % 16, lane_index() / 16) + row * row_bytes}; }
  INLINE Matrices<true> as_B(int row, int column) const { return {as_A(row).lane_address ^ column * 2}; }
  INLINE Matrices<false> as_Bt(int row) const {
    return {chunk(lane_index() % 8 + lane_index() / 16 * 8, lane_index() / 8 % 2) + row * row_bytes};
  }

  u32 base;  // A multiple of `row_bytes`.
};
