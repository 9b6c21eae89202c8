// The fifth product of a sweep that owns keys: each tile's dS·K, which TMA adds to the f32 sums of dQ. It sums over the
// keys of both warpgroups, so dSᵀ goes through shared memory, and each then takes one 64x64 block of the result.

#pragma once

#include "cuda/backward_tiles.cuh"
#include "cuda/sm90/tma.cuh"
#include "cuda/sm90/wgmma_instructions.cuh"

static_assert(!adds_queries || (owned_tile == 128 && walked_tile * depth_slabs == 128), "there are two such blocks");

struct FusedMemory {
  // With two, a warpgroup may write the next tile's while the other still reads this one's.
  u8 grad_products[2][2 * owned_tile * walked_tile];
  float sums[team_threads / warp_size][16][slab_columns];
};

class FusedQueries {
 public:
  using Sums = WarpMatrix<16, slab_columns>;

  INLINE FusedQueries(FusedMemory& memory, int consumer) : memory_(memory), consumer_(consumer) {}

  // Each warp gives its 16 rows of dSᵀ.
  INLINE void put(const Weights<16, walked_tile>& grad_products, int first_row) {
    slot_ ^= 1;
    for_each<walked_tile / 16>([&](int n) {
      const u32* quarters = grad_products.blocks[0][n].quarters;
      const u32 target = transposed().chunk_at(first_row + lane_index() % 16, 16 * n + lane_index() / 16 * 8);
      asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(target), "r"(quarters[0]), "r"(quarters[1]), "r"(quarters[2]), "r"(quarters[3]) : "memory");
    });
    fence_async_proxy();
  }

  // Once all warps have.
  INLINE void start(OwnedTile keys, Sums& sums) const {
    const Descriptor left(transposed().slab(query_block()));
    const Descriptor right(keys.slab(slab()));
    wgmma_fence();
    for_each<owned_tile / 16>([&](int step) {
      const int offset = 16 * step * OwnedTile::row_bytes;
      wgmma_AtB(sums.blocks[0], left.at(offset), right.at(offset), step > 0);
    });
    wgmma_commit();
  }

  INLINE void add(const Arguments& arguments, const Item& item, Visit visit, Sums& sums) const {
    auto& staged = memory_.sums[team_index() / warp_size];
    tma_store_wait();
    warp_barrier();
    for_each<2, Sums::thread_columns / 2>([&](int i, int j) {
      const int r = Sums::row_of(i);
      reinterpret_cast<float2&>(staged[r][Sums::column_of(2 * j) ^ r % 8 * 8]) = {sums(i, 2 * j), sums(i, 2 * j + 1)};
    });
    fence_async_proxy();
    warp_barrier();
    if (lane_index() != 0) return;
    const int first = visit.tile.first() + 64 * query_block() + warp_index() % 4 * 16;
    bulk_add(walked_sums(arguments, item, visit.h).at(first, slab() * slab_columns), shared_address(staged), sizeof staged);
    tma_store_commit();
  }

 private:
  INLINE OwnedTile transposed() const { return {shared_address(memory_.grad_products[slot_])}; }
  INLINE int query_block() const { return depth_slabs == 1 ? consumer_ : 0; }
  INLINE int slab() const { return depth_slabs == 1 ? 0 : consumer_; }

  FusedMemory& memory_;
  int consumer_;
  int slot_ = 0;
};
