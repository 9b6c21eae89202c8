// A sweep in plain f32 arithmetic, for any head size. Eight threads share each of their rows. Both sides pass through
// shared memory a slab at a time, and for the sums the weights take the place of the owned rows.
// Needs: depth_slabs, differentiates, owned_tile, PackedFormat, rows_of_thread, slab_columns, sums_products,
// sums_values, value_slabs, walked_tile.

#include "gpu/backward/epilogue.h"
#include "gpu/backward/pairs.h"

CONSTEXPR int slab_quads = 8;
static_assert(slab_columns == 4 * slab_quads && walked_tile <= slab_columns, "a thread has one quad of each slab");

// A thread's columns come in runs.
template <int columns, int run>
struct Matrix {
  static CONSTEXPR int thread_rows = rows_of_thread;
  static CONSTEXPR int thread_columns = columns / 8;

  static INLINE int row_of(int i) { return thread_index() / 8 + i * (threads / 8); }
  static INLINE int column_of(int j) { return (j / run * 8 + thread_index() % 8) * run + j % run; }
  INLINE THREAD float& operator()(int i, int j) THREAD { return elements[i][j]; }

  float elements[thread_rows][thread_columns];
};

using Pairs = Matrix<walked_tile, 1>;

// Padded, so that a column spreads over all banks.
struct alignas(16) SlabRow {
  float elements[slab_columns + 4];
};

struct Shared {
  SlabRow left[owned_tile], right[walked_tile];
  Strip strip;
};

template <int rows>
INLINE void stage(SHARED SlabRow* target, PackedRows source, int first, int slab) {
  for (int at = thread_index(); at < rows * slab_quads; at += threads) {
    const int r = at / slab_quads;
    const int column = at % slab_quads * 4;
    const auto quad = load_run<PackedFormat, 4>(source.at(first + r, slab * slab_columns + column));
    for_each<4>([&](int i) { target[r].elements[column + i] = quad[i]; });
  }
}

INLINE Pairs multiply_ABt(SHARED Shared& shared, PackedRows owned, int first_owned, PackedRows walked, int first_walked,
                          int first_slab, int slabs) {
  Pairs sums = {};
#pragma unroll 1
  for (int slab = first_slab; slab < first_slab + slabs; ++slab) {
    block_barrier();
    stage<owned_tile>(shared.left, owned, first_owned, slab);
    stage<walked_tile>(shared.right, walked, first_walked, slab);
    block_barrier();
#pragma unroll 2
    for (int quad = 0; quad < slab_quads; ++quad) {
      for_each<Pairs::thread_rows, Pairs::thread_columns>([&](int i, int j) {
        const SHARED float* left = shared.left[Pairs::row_of(i)].elements + 4 * quad;
        const SHARED float* right = shared.right[Pairs::column_of(j)].elements + 4 * quad;
        for_each<4>([&](int e) { sums(i, j) = fma(left[e], right[e], sums(i, j)); });
      });
    }
  }
  return sums;
}

// Each tile is summed apart, so that a long walk loses less to rounding.
template <int slabs>
INLINE void add_AB(SHARED Shared& shared, THREAD Pairs& weights, PackedRows walked, int first_walked, int first_slab,
                   THREAD Matrix<slabs * slab_columns, 4>& sums) {
#pragma unroll
  for (int slab = 0; slab < slabs; ++slab) {
    block_barrier();
    if (slab == 0)
      for_each<Pairs::thread_rows, Pairs::thread_columns>(
          [&](int i, int j) { shared.left[Pairs::row_of(i)].elements[Pairs::column_of(j)] = weights(i, j); });
    stage<walked_tile>(shared.right, walked, first_walked, first_slab + slab);
    block_barrier();
    float of_tile[rows_of_thread][4] = {};
#pragma unroll 1
    for (int first = 0; first < walked_tile; first += 4) {
      for_each<4, rows_of_thread>([&](int step, int i) {
        const float weight = shared.left[Pairs::row_of(i)].elements[first + step];
        const SHARED float* right = shared.right[first + step].elements + thread_index() % 8 * 4;
        for_each<4>([&](int e) { of_tile[i][e] = fma(weight, right[e], of_tile[i][e]); });
      });
    }
    for_each<rows_of_thread, 4>([&](int i, int e) { sums(i, 4 * slab + e) += of_tile[i][e]; });
  }
}

KERNEL(ENTRY_POINT) {
  DYNAMIC_SHARED(Shared, shared);
  const Item item(arguments, block_index());
  if (item.tokens == 0) return;
  const auto barrier = [] { memory_barrier(); };
  OwnedRows<Pairs> rows(arguments, item, 0);
  const PackedRows owned = owned_rows(arguments, item);
  Matrix<depth_slabs * slab_columns, 4> products = {};
  Matrix<value_slabs * slab_columns, 4> values = {};
  Walk walk(arguments, item);
  for (Visit visit; (visit = walk.next(arguments, item)).exists();) {
    const PackedRows walked = walked_rows(arguments, item, visit.h);
    const int first = visit.tile.first();
    rows.evaluate_mask(arguments, item, visit);
    Pairs scores = multiply_ABt(shared, owned, item.first, walked, first, 0, depth_slabs);
    Pairs grads = multiply_ABt(shared, owned, item.first, walked, first, depth_slabs, differentiates ? value_slabs : 0);
    rows.differentiate(arguments, item, visit, statistics_of(arguments, item, visit.h) + first, scores, grads,
                       shared.strip);
    rows.hide(visit, scores);
    rows.hide(visit, grads);
    if constexpr (sums_values) add_AB<value_slabs>(shared, scores, walked, first, depth_slabs, values);
    if constexpr (sums_products) add_AB<depth_slabs>(shared, grads, walked, first, 0, products);
    scatter_pairs(arguments, item, visit, shared.strip, barrier);
  }
  write_gradients(arguments, item, 0, products, values, shared.strip, barrier);
}
