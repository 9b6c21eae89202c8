// A sweep of the backward pass on 8x8 SIMD-group matrices. Each SIMD-group has rows of its own, and reads both sides'
// packed rows in place, so the walk needs no threadgroup memory and no barrier.
//
// The four matrices of a slab interleave: column `c` of matrix `m` stands for column `4 * c + m`. What a lane needs for
// all of them is then contiguous.
// Needs: depth_slabs, differentiates, owned_tile, PackedFormat, slab_columns, sums_products, sums_values, value_slabs,
// walked_tile.

#include "gpu/backward/epilogue.h"
#include "gpu/backward/pairs.h"
#include "metal/simdgroup_matrix.metal"

constant constexpr int row_blocks = owned_tile / 8 / (threads / warp_size);
constant constexpr int walked_blocks = walked_tile / 8;
static_assert(slab_columns == 32, "a slab is four matrices wide");

// With `run` matrices interleaved.
template <int columns, int run>
struct Matrix {
  static constant constexpr int thread_rows = row_blocks;
  static constant constexpr int thread_columns = columns / 4;

  static INLINE int row_of(int i) { return 8 * i + lane_row(); }
  static INLINE int column_of(int j) { return (j / (2 * run) * 8 + lane_column()) * run + j % (2 * run); }
  INLINE thread float& operator()(int i, int j) thread { return elements[i][j]; }
  INLINE float2 of_block(int i, int block) const thread {
    return float2(elements[i][2 * block], elements[i][2 * block + 1]);
  }

  float elements[thread_rows][thread_columns];
};

using Pairs = Matrix<walked_tile, 1>;

INLINE Pairs multiply_ABt(PackedRows owned, int first_owned, PackedRows walked, int first_walked, int first_slab,
                          int slabs) {
  float2 sums[row_blocks][walked_blocks] = {};
  for (int column = first_slab * slab_columns; column < (first_slab + slabs) * slab_columns; column += slab_columns) {
    Array<float, 8> left[row_blocks];
    for_each<row_blocks>([&](int i) {
      left[i] = load_run<PackedFormat, 8>(owned.at(first_owned + Pairs::row_of(i), column + 4 * lane_column()));
    });
    for_each<walked_blocks>([&](int n) {
      const int position = first_walked + 8 * n + lane_column();
      const auto first = load_run<PackedFormat, 4>(walked.at(position, column + 4 * lane_row()));
      const auto second = load_run<PackedFormat, 4>(walked.at(position + 1, column + 4 * lane_row()));
      for_each<row_blocks, 4>([&](int i, int m) {
        sums[i][n] = multiply_add(float2(left[i][m], left[i][4 + m]), float2(first[m], second[m]), sums[i][n]);
      });
    });
  }
  Pairs pairs;
  for_each<row_blocks, Pairs::thread_columns>([&](int i, int j) { pairs(i, j) = sums[i][j / 2][j % 2]; });
  return pairs;
}

// Each tile is summed apart, so that a long walk loses less to rounding.
template <int slabs>
INLINE void add_AB(const thread Pairs& weights, PackedRows walked, int first_walked, int first_slab,
                   thread Matrix<slabs * slab_columns, 4>& sums) {
  for_each<slabs>([&](int slab) {
    float2 of_tile[row_blocks][4] = {};
    for_each<walked_blocks>([&](int n) {
      const int column = (first_slab + slab) * slab_columns + 4 * lane_column();
      const auto right = load_run<PackedFormat, 8>(walked.at(first_walked + 8 * n + lane_row(), column));
      for_each<row_blocks, 4>([&](int i, int m) {
        of_tile[i][m] = multiply_add(weights.of_block(i, n), float2(right[m], right[4 + m]), of_tile[i][m]);
      });
    });
    for_each<row_blocks, 8>([&](int i, int j) { sums(i, 8 * slab + j) += of_tile[i][j % 4][j / 4]; });
  });
}

KERNEL(ENTRY_POINT) {
  threadgroup Strip strip;
  const Item item(arguments, block_index());
  if (item.tokens == 0) return;
  const auto barrier = [] { memory_barrier(); };
  const int first_row = warp_index() * 8 * row_blocks;
  OwnedRows<Pairs> rows(arguments, item, first_row);
  const PackedRows owned = owned_rows(arguments, item);
  Matrix<depth_slabs * slab_columns, 4> products = {};
  Matrix<value_slabs * slab_columns, 4> values = {};
  Walk walk(arguments, item);
  for (Visit visit; (visit = walk.next(arguments, item)).exists();) {
    const PackedRows walked = walked_rows(arguments, item, visit.h);
    const int first = visit.tile.first();
    rows.evaluate_mask(arguments, item, visit);
    Pairs scores = multiply_ABt(owned, item.first + first_row, walked, first, 0, depth_slabs);
    Pairs grads =
        multiply_ABt(owned, item.first + first_row, walked, first, depth_slabs, differentiates ? value_slabs : 0);
    rows.differentiate(arguments, item, visit, statistics_of(arguments, item, visit.h) + first, scores, grads, strip);
    rows.hide(visit, scores);
    rows.hide(visit, grads);
    if constexpr (sums_values) add_AB<value_slabs>(scores, walked, first, depth_slabs, values);
    if constexpr (sums_products) add_AB<depth_slabs>(grads, walked, first, 0, products);
    scatter_pairs(arguments, item, visit, strip, barrier);
  }
  write_gradients(arguments, item, first_row, products, values, strip, barrier);
}
