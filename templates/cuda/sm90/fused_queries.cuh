// The fifth product of a sweep that owns keys: each tile's dS·K, which TMA adds to the f32 sums of dQ. It sums over the
// keys of both warpgroups, so dSᵀ goes through shared memory, and each then takes one 64x64 block of the result.
// Needs: adds_queries, depth_slabs, owned_tile, slab_columns, team_threads, walked_tile, wgmma_AtB.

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

// What follows from this is not hoisted out of the main loop, which has no registers for it.
INLINE u32 fresh_lane_index() {
  u32 lane;
  asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
  return lane;
}

class FusedQueries {
 public:
  using Sums = WarpMatrix<16, slab_columns>;

  INLINE FusedQueries(FusedMemory& memory, int warp) : memory_(memory), warp_(warp) {}

  // Each warp gives its 16 rows of dSᵀ.
  INLINE void put(const Weights<16, walked_tile>& grad_products) {
    slot_ ^= 1;
    const u32 lane = fresh_lane_index();
    const u32 own = transposed().chunk(16 * warp_ + lane % 16, lane / 16);
    for_each<walked_tile / 16>([&](int n) {
      const u32* quarters = grad_products.blocks[0][n].quarters;
      const u32 target = (own ^ n % 4 * 32) + n / 4 * OwnedTile::slab_bytes;
      asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(target), "r"(quarters[0]),
                   "r"(quarters[1]), "r"(quarters[2]), "r"(quarters[3])
                   : "memory");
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
    auto& staged = memory_.sums[warp_];
    tma_store_wait();
    warp_barrier();
    const u32 lane = fresh_lane_index();
    // Swizzled as the sums are in global memory.
    const u32 own = shared_address(&staged[lane / 4][lane % 4 * 2 ^ lane / 4 * 8]);
    for_each<2, Sums::thread_columns / 2>([&](int i, int j) {
      shared_at<float2>((own ^ j * 8 * sizeof(float)) + i * 8 * sizeof staged[0]) = {sums(i, 2 * j),
                                                                                     sums(i, 2 * j + 1)};
    });
    fence_async_proxy();
    warp_barrier();
    const int first = visit.tile.first() + 64 * query_block() + warp_ % 4 * 16;
    bulk_add(walked_sums(arguments, item, visit.h).at(first, slab() * slab_columns), shared_address(staged),
             sizeof staged, lane_index() == 0);
    tma_store_commit();
  }

 private:
  INLINE OwnedTile transposed() const { return {shared_address(memory_.grad_products[slot_])}; }
  INLINE int query_block() const { return depth_slabs == 1 ? warp_ / 4 : 0; }
  INLINE int slab() const { return depth_slabs == 1 ? 0 : warp_ / 4; }

  FusedMemory& memory_;
  int warp_;  // Among the consumers.
  int slot_ = 0;
};
