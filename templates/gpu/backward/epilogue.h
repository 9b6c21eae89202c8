// The end of a sweep: from the sums in a thread's registers to the gradients.
// Needs: grad_factor, grad_out_rows, keeps_products, keeps_values, owned_tile, owns_keys, pair_terms, row_terms,
// sums_products, sums_values, team_threads, value_dim, walked_tile.

#pragma once

#include "gpu/backward/outputs.h"
#include "gpu/backward/scatter.h"

template <class Sums, class Store>
INLINE void for_each_couple(const THREAD Item& item, int first_row, THREAD Sums& sums, Store store) {
  for_each<Sums::thread_rows>([&](int i) {
    const int r = first_row + Sums::row_of(i);
    if (r >= item.tokens) return;
    for_each<Sums::thread_columns / 2>(
        [&](int j) { store(r, Sums::column_of(2 * j), Couple{{sums(i, 2 * j), sums(i, 2 * j + 1)}}); });
  });
}

// `out` is P·V. Times `grad_out`, it is the gradient of `out_scale`, which goes through the strip a few columns at a
// time.
template <class Sums, class Barrier>
INLINE void scatter_out_scale(CONSTANT Arguments& arguments, const THREAD Item& item, int first_row, THREAD Sums& out,
                              SHARED Strip& strip, Barrier barrier) {
  const auto grad_out = grad_out_rows(arguments);
#pragma unroll 1
  for (int first = 0; first < value_dim; first += walked_tile) {
    for (int at = team_index(); at < owned_tile * walked_tile; at += team_threads)
      put(strip, at / walked_tile, at % walked_tile, 0);
    barrier();
    for_each<Sums::thread_rows, Sums::thread_columns>([&](int i, int j) {
      const int r = first_row + Sums::row_of(i);
      const int d = Sums::column_of(j);
      if (u32(d - first) < walked_tile && d < value_dim && item.is_active(r) && out(i, j) != 0)
        put(strip, r, d - first, out(i, j) * grad_out.load(item.row_in(arguments, grad_out, r), d));
    });
    scatter<pair_terms, row_terms>(arguments, item, first, min(value_dim - first, int(walked_tile)), strip, barrier);
  }
}

// The whole team calls it. The matrices are as in pairs.h, and a thread's columns come in couples.
template <class Products, class Values, class Barrier>
INLINE void write_gradients(CONSTANT Arguments& arguments, const THREAD Item& item, int first_row,
                            THREAD Products& products, THREAD Values& values, SHARED Strip& strip, Barrier barrier) {
  const Packed<float> kept_sums = owned_sums(arguments, item, item.head);
  if constexpr (sums_products) {
    for_each_couple(item, first_row, products, [&](int r, int column, Couple sums) {
      if constexpr (keeps_products) return store_run<F32>(kept_sums.at(item.first + r, column), sums);
      const float factor = grad_factor(arguments);
      store_product_gradients(arguments, item, r, column, {{sums[0] * factor, sums[1] * factor}});
    });
  }
  if constexpr (sums_values && owns_keys) {
    for_each_couple(item, first_row, values, [&](int r, int d, Couple sums) {
      if constexpr (keeps_values) return store_run<F32>(kept_sums.at(item.first + r, value_column + d), sums);
      store_value_gradients(arguments, item, r, d, sums);
    });
  }
  if constexpr (row_terms > 0) scatter_out_scale(arguments, item, first_row, values, strip, barrier);
}
