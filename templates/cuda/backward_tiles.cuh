// What the sweeps on tensor cores share: packed rows in shared memory, and the sums in a warp's registers.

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

// In shared memory, what is the same for the whole block takes no registers in the main loop.
INLINE const Item& share_item(const Arguments& arguments) {
  __shared__ __align__(8) u8 bytes[sizeof(Item)];
  Item& item = *reinterpret_cast<Item*>(bytes);
  if (threadIdx.x == 0) item = Item(arguments, block_index());
  block_barrier();
  return item;
}
