// A sweep of the backward pass on wgmma. One producer warp walks, and copies tiles with TMA. Each consumer warpgroup
// owns 64 rows, and its products run while the other turns S and dP into P and dS.
// Needs: adds_queries, consumer_registers, depth_slabs, differentiates, has_watchdog, owns_keys, packed_slabs,
// slab_columns, stages, sums_products, sums_values, team_threads, walked_tile, wgmma_AB, wgmma_ABt.

#include "cuda/sm90/fused_queries.cuh"
#include "cuda/sm90/pipeline.cuh"

constexpr int consumer_warps = team_threads / warp_size;
constexpr int producer_registers = 3 * 168 - 2 * consumer_registers;
using Pairs = WarpMatrix<16, walked_tile>;
using TileWeights = Weights<16, walked_tile>;

struct Shared {
  INLINE FusedMemory& fused() { return reinterpret_cast<FusedMemory&>(fused_bytes); }

  Tiles tiles;
  u8 fused_bytes[adds_queries ? sizeof(FusedMemory) : 16];
  Statistics statistics[stages][walked_tile];
  Strip strip;
};

struct Channels {
  INLINE void init() {
    tiles.init(1, consumer_warps);
    owned_landed.init(1);
    finished.init(consumer_warps);
    Mbarrier::fence_init();
  }
  INLINE Visit& visit(int slot) { return reinterpret_cast<Visit*>(visit_bytes)[slot]; }

  Pipeline<stages> tiles;
  Mbarrier owned_landed;
  Mbarrier finished;  // For the watchdog, which must outlast every consumer.
  alignas(Visit) u8 visit_bytes[stages * sizeof(Visit)];
};

__shared__ Channels channels;

INLINE Visit read_visit(int slot) {
  Visit visit = channels.visit(slot);
  for (u32& word : reinterpret_cast<u32(&)[2]>(visit)) word = uniform(word);
  return visit;
}

template <int rows>
INLINE void load_tile(SharedTile<rows> tile, PackedRows source, int first, Mbarrier& landed) {
#pragma unroll 1
  for (int slab = 0; slab < packed_slabs; ++slab)
    bulk_load(tile.slab(slab).base, source.at(first, slab * slab_columns), tile.slab_bytes, landed);
}

// The last slot holds no tile.
INLINE void produce(const Arguments& arguments, const Item& item, Shared& shared) {
  if (lane_index() == 0 && item.has_active_rows()) {
    channels.owned_landed.arrive_expect_tx(sizeof shared.tiles.owned_bytes);
    load_tile(shared.tiles.owned(), owned_rows(arguments, item), item.first, channels.owned_landed);
  }
  Walk walk(arguments, item);
  for (PipelineState tiles(channels.tiles);; tiles.advance()) {
    const Visit visit = walk.next(arguments, item);
    Mbarrier& landed = tiles.acquire<has_watchdog>();
    if (lane_index() == 0) channels.visit(tiles.slot()) = visit;
    if (!visit.exists()) {
      if (lane_index() == 0) landed.arrive();
      break;
    }
    if (lane_index() != 0) continue;
    constexpr int statistics_bytes = owns_keys ? sizeof shared.statistics[0] : 0;
    landed.arrive_expect_tx(sizeof shared.tiles.walked_bytes[0] + statistics_bytes);
    load_tile(shared.tiles.walked(tiles.slot()), walked_rows(arguments, item, visit.h), visit.tile.first(), landed);
    if constexpr (owns_keys)
      bulk_load(shared_address(shared.statistics[tiles.slot()]),
                statistics_of(arguments, item, visit.h) + visit.tile.first(), statistics_bytes, landed);
  }
  if constexpr (has_watchdog) channels.finished.wait_or_trap(0);
}

template <int columns>
INLINE void start_ABt(OwnedTile owned, WalkedTile walked, Pairs& sums) {
  const Descriptor left(owned);
  const Descriptor right(walked);
#pragma unroll
  for (int column = 0; column < columns; column += 16)
    wgmma_ABt(sums.blocks[0], left.at(OwnedTile::offset_of(column)), right.at(WalkedTile::offset_of(column)),
              column > 0);
}

template <class Sums>
INLINE void start_AB(const TileWeights& weights, WalkedTile walked, Sums& sums) {
  const Descriptor right(walked);
  for_each<walked_tile / 16>(
      [&](int n) { wgmma_AB(sums.blocks[0], weights.blocks[0][n], right.at(16 * n * WalkedTile::row_bytes), true); });
}

class Consumer {
 public:
  INLINE Consumer(const Arguments& arguments, const Item& item, Shared& shared, int warp)
      : arguments_(arguments),
        item_(item),
        shared_(shared),
        warp_(warp),
        rows_(arguments, item, first_row()),
        fused_(shared.fused(), warp) {}

  INLINE void run() {
    if (item_.has_active_rows()) channels.owned_landed.wait(0);
    for (PipelineState tiles(channels.tiles);;) {
      tiles.wait();
      const Visit visit = read_visit(tiles.slot());
      if (!visit.exists()) break;
      add_tile(visit, tiles);
      scatter_pairs(arguments_, item_, visit, shared_.strip, barrier);
    }
    write_gradients(arguments_, item_, first_row(), products_, values_, shared_.strip, barrier);
    if constexpr (adds_queries) tma_store_wait();
  }

 private:
  static INLINE void barrier() { asm volatile("bar.sync 1, %0;" ::"n"(team_threads) : "memory"); }
  INLINE int first_row() const { return 16 * warp_; }

  INLINE void add_tile(Visit visit, PipelineState<stages>& tiles) {
    const WalkedTile walked = shared_.tiles.walked(tiles.slot());
    const OwnedTile owned{shared_.tiles.owned().base + warp_ / 4 * 64 * OwnedTile::row_bytes};
    // A key's terms are few, and cheaper to compute again than to keep beside the sums of both dK and dV.
    if constexpr (owns_keys) rows_ = {arguments_, item_, first_row()};
    rows_.evaluate_mask(arguments_, item_, visit);
    Pairs scores, grads;
    wgmma_fence();
    start_ABt<product_columns>(owned, walked, scores);
    if constexpr (differentiates) start_ABt<value_columns>(owned.slab(depth_slabs), walked.slab(depth_slabs), grads);
    wgmma_commit();
    wgmma_wait<0>();
    fence_operands(scores.blocks[0]);
    if constexpr (differentiates) fence_operands(grads.blocks[0]);

    rows_.differentiate(arguments_, item_, visit, shared_.statistics[tiles.slot()], scores, grads, shared_.strip);
    auto [weights, grad_products] = Operands<16>(rows_, visit, scores, grads);
    if constexpr (adds_queries) fused_.put(grad_products);

    fence_sums(weights, grad_products);
    wgmma_fence();
    if constexpr (sums_values) start_AB(weights, walked.slab(depth_slabs), values_);
    if constexpr (sums_products) start_AB(grad_products, walked, products_);
    wgmma_commit();
    FusedQueries::Sums grad_queries;
    if constexpr (adds_queries) {
      barrier();
      fused_.start(shared_.tiles.owned(), grad_queries);
    } else if constexpr (owns_keys) {
      fence_async_proxy();  // TMA will overwrite the statistics.
    }
    wgmma_wait<adds_queries>();
    fence_sums(weights, grad_products);
    warp_barrier();
    tiles.release();
    if constexpr (adds_queries) {
      wgmma_wait<0>();
      fence_operands(grad_queries.blocks[0]);
      fused_.add(arguments_, item_, visit, grad_queries);
    }
  }

  INLINE void fence_sums(TileWeights& weights, TileWeights& grad_products) {
    if constexpr (sums_values) {
      fence_operands(weights.blocks[0]);
      fence_operands(values_.blocks[0]);
    }
    if constexpr (sums_products) {
      fence_operands(grad_products.blocks[0]);
      fence_operands(products_.blocks[0]);
    }
  }

  const Arguments& arguments_;
  const Item& item_;
  Shared& shared_;
  int warp_;  // Among the consumers.
  OwnedRows<Pairs> rows_;
  FusedQueries fused_;
  WarpMatrix<16, product_columns> products_ = {};
  WarpMatrix<16, value_columns> values_ = {};
};

extern "C" __global__ void __launch_bounds__(threads, 1) ENTRY_POINT(const __grid_constant__ Arguments arguments) {
  static_assert(sizeof(Shared) <= shared_bytes);
  extern __shared__ __align__(1024) u8 tile_memory[];
  Shared& shared = *reinterpret_cast<Shared*>(tile_memory);
  if (threadIdx.x == 0) channels.init();
  const Item& item = share_item(arguments);
  if (uniform(item.tokens == 0)) return;
  const int warp = uniform(warp_index());
  if (warp < 4) {
    if constexpr (threads > 256) setmaxnreg_dec<producer_registers>();
    if (warp == 0) produce(arguments, item, shared);
  } else {
    if constexpr (threads > 256) setmaxnreg_inc<consumer_registers>();
    Consumer(arguments, item, shared, warp - 4).run();
    if (has_watchdog && lane_index() == 0) channels.finished.arrive();
  }
}
