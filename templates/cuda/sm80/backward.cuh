// A sweep of the backward pass on mma.sync. Each warp has rows of its own, and the next tile is copied during this one.
// Needs: depth_slabs, differentiates, owned_tile, owns_keys, packed_slabs, slab_columns, stages, sums_products,
// sums_values, walked_tile.

#include "cuda/backward_tiles.cuh"

constexpr int warp_rows = owned_tile / (threads / warp_size);
using Pairs = WarpMatrix<warp_rows, walked_tile>;

struct Shared {
  Tiles tiles;
  Statistics statistics[stages][walked_tile];
  Strip strip;
};

template <int bytes>
INLINE void start_copy(u32 target, const void* source) {
#pragma unroll
  for (int first = 0; first < bytes; first += 16 * threads) {
    const int at = first + 16 * threadIdx.x;
    if (bytes % (16 * threads) == 0 || at < bytes) cp_async(target + at, static_cast<const u8*>(source) + at, true);
  }
}

template <int rows>
INLINE void start_tile(SharedTile<rows> tile, PackedRows source, int first) {
  for_each<packed_slabs>([&](int slab) {
    start_copy<SharedTile<rows>::slab_bytes>(tile.slab(slab).base, source.at(first, slab * slab_columns));
  });
}

INLINE void start_visit(const Arguments& arguments, const Item& item, Visit visit, Shared& shared, int slot) {
  if (!visit.exists()) return;
  start_tile(shared.tiles.walked(slot), walked_rows(arguments, item, visit.h), visit.tile.first());
  if constexpr (owns_keys)
    start_copy<sizeof shared.statistics[0]>(shared_address(shared.statistics[slot]),
                                            statistics_of(arguments, item, visit.h) + visit.tile.first());
  cp_async_commit();
}

template <int columns>
INLINE void multiply_ABt(OwnedTile owned, int first_row, WalkedTile walked, Pairs& sums) {
  const auto left = owned.as_A(first_row);
  const auto right = walked.as_Bt(0);
#pragma unroll
  for (int column = 0; column < columns; column += 16) {
    Fragment rows[warp_rows / 16];
    for_each<warp_rows / 16>([&](int m) { rows[m] = left.at(16 * m, column); });
    for_each<walked_tile / 16>([&](int n) {
      const Fragment block = right.at(16 * n, column);
      for_each<warp_rows / 16, 2>([&](int m, int half) { mma(sums.blocks[m][2 * n + half], rows[m], block, half); });
    });
  }
}

template <int columns>
INLINE void add_AB(const Weights<warp_rows, walked_tile>& weights, WalkedTile walked,
                   WarpMatrix<warp_rows, columns>& sums) {
  const auto right = walked.as_B(0, 0);
  for_each<walked_tile / 16, columns / 16>([&](int n, int column) {
    const Fragment block = right.at(16 * n, 16 * column);
    for_each<warp_rows / 16, 2>(
        [&](int m, int half) { mma(sums.blocks[m][2 * column + half], weights.blocks[m][n], block, half); });
  });
}

KERNEL(ENTRY_POINT) {
  DYNAMIC_SHARED(Shared, shared);
  const Item& item = share_item(arguments);
  if (item.tokens == 0) return;
  const auto barrier = [] { memory_barrier(); };
  const int first_row = warp_index() * warp_rows;
  const OwnedTile owned = shared.tiles.owned();
  Walk walk(arguments, item);
  Visit next = walk.next(arguments, item);
  if (next.exists()) start_tile(owned, owned_rows(arguments, item), item.first);
  start_visit(arguments, item, next, shared, 0);

  OwnedRows<Pairs> rows(arguments, item, first_row);
  WarpMatrix<warp_rows, product_columns> products = {};
  WarpMatrix<warp_rows, value_columns> values = {};
  for (int slot = 0; next.exists(); slot = (slot + 1) % stages) {
    const Visit visit = next;
    next = walk.next(arguments, item);
    cp_async_wait_block<0>();
    if constexpr (stages == 2) start_visit(arguments, item, next, shared, slot ^ 1);

    const WalkedTile walked = shared.tiles.walked(slot);
    rows.evaluate_mask(arguments, item, visit);
    Pairs scores = {};
    Pairs grads = {};
    multiply_ABt<product_columns>(owned, first_row, walked, scores);
    if constexpr (differentiates)
      multiply_ABt<value_columns>(owned.slab(depth_slabs), first_row, walked.slab(depth_slabs), grads);
    rows.differentiate(arguments, item, visit, shared.statistics[slot], scores, grads, shared.strip);
    const auto [weights, grad_products] = Operands<warp_rows>(rows, visit, scores, grads);
    if constexpr (sums_values) add_AB(weights, walked.slab(depth_slabs), values);
    if constexpr (sums_products) add_AB(grad_products, walked, products);
    if constexpr (stages == 1) {
      block_barrier();
      start_visit(arguments, item, next, shared, 0);
    }
    scatter_pairs(arguments, item, visit, shared.strip, barrier);
  }
  write_gradients(arguments, item, first_row, products, values, shared.strip, barrier);
}
