// What the sweeps on tensor cores share: packed rows in shared memory, and the sums in a warp's registers.
// Needs: owned_tile, packed_slabs, slab_columns, stages, sums_products, sums_values, swizzles, value_dim, walked_tile.

#pragma once

#include "cuda/shared_tile.cuh"
#include "cuda/warp_matrix.cuh"
#include "gpu/backward/epilogue.h"
#include "gpu/backward/pairs.h"

using OwnedTile = SharedTile<owned_tile>;
using WalkedTile = SharedTile<walked_tile>;
static_assert(swizzles && slab_columns == OwnedTile::slab_columns, "a packed slab has the layout of a shared one");

constexpr int product_columns = round_up(depth, 16);
constexpr int value_columns = round_up(value_dim, 16);

// Each takes a multiple of 1,024 bytes, which is what the swizzle repeats in.
struct Tiles {
  INLINE OwnedTile owned() const { return {shared_address(owned_bytes)}; }
  INLINE WalkedTile walked(int slot) const { return {shared_address(walked_bytes[slot])}; }

  u8 owned_bytes[packed_slabs * OwnedTile::slab_bytes];
  u8 walked_bytes[stages][packed_slabs * WalkedTile::slab_bytes];
};

// P and dS as the left operands of the sums. Pairs are hidden once they are rounded, so that only half as many
// registers live across that branch.
template <int rows>
struct Operands {
  using Pairs = WarpMatrix<rows, walked_tile>;

  INLINE Operands(const OwnedRows<Pairs>& owned, Visit visit, Pairs& scores, Pairs& grads) {
    if constexpr (sums_values) weights.assign(scores);
    if constexpr (sums_products) grad_products.assign(grads);
    if (visit.tile.is_full()) return;
    for_each<rows / 8, walked_tile / 8>([&](int i, int j) {
      const u32 kept = (owned.is_visible(i, 2 * j) ? 0xffff : 0) | (owned.is_visible(i, 2 * j + 1) ? 0xffff0000 : 0);
      if constexpr (sums_values) weights.blocks[i / 2][j / 2].quarters[j % 2 * 2 + i % 2] &= kept;
      if constexpr (sums_products) grad_products.blocks[i / 2][j / 2].quarters[j % 2 * 2 + i % 2] &= kept;
    });
  }

  Weights<rows, walked_tile> weights, grad_products;
};

// In shared memory, what is the same for the whole block takes no registers in the main loop.
INLINE const Item& share_item(const Arguments& arguments) {
  __shared__ __align__(8) u8 bytes[sizeof(Item)];
  Item& item = *reinterpret_cast<Item*>(bytes);
  if (threadIdx.x == 0) item = Item(arguments, block_index());
  block_barrier();
  return item;
}
