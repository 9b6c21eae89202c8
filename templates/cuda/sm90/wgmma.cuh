// Attention on wgmma, for values of up to 256 columns. Each consumer warpgroup has 64 rows of its own.
// Needs: has_maps, out_map, out_rows, OutFormat, overlaps_softmax, ping_pongs, query_stages, stages, stages_output,
// TensorMaps, value_dim, value_is_key, values_stay_e4m3.

#include "cuda/sm90/consumer.cuh"
#include "cuda/sm90/producer.cuh"

// Ping-pong: warpgroups start their products in turn, so that one's softmax runs while the next has the tensor cores.
class PingPong {
 public:
  INLINE explicit PingPong(int consumer) : consumer_(consumer) {
    if (consumer == consumers - 1) pass();
  }
  // Takes up the signal that the last warpgroup left.
  INLINE ~PingPong() {
    if (consumer_ == 0) take();
  }

  INLINE void take() const {
    if constexpr (ping_pongs) NamedBarrier{1 + consumer_}.sync();
  }
  INLINE void pass() const {
    if constexpr (ping_pongs) NamedBarrier{consumer_ == consumers - 1 ? 1 : 2 + consumer_}.arrive();
  }

 private:
  int consumer_;
};

// The epilogue of a warp's 16 rows, on their way through shared memory and TMA.
class StagedOutput {
 public:
  using Tile = SharedTile<16>;
  static constexpr int slabs = ceil_div(value_dim, slab_columns);

  // A box is stored whole, so all of its rows must be the item's.
  static INLINE bool applies(const Arguments& arguments, const WorkItem& item, int first_row) {
    return uniform(has_maps(arguments) && item.splits == 1 && first_row + 16 <= item.rows());
  }

  template <class Format = OutFormat>
  static INLINE void write(const Arguments& arguments, const TensorMaps& maps, const WorkItem& item, int first_row,
                           const RowTotals& totals, Outputs& outputs) {
    const Tile tile{shared_address(tile_memory) + Slots::bytes + first_row / 16 * slabs * Tile::slab_bytes};
    tma_store_wait();
    warp_barrier();
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int row = Outputs::row_of(i);
      const RowOutput output(arguments, item, first_row + row, totals.row_max[i], totals.row_sum[i],
                             lane_index() % 4 == 0);
#pragma unroll
      for (int j = 0; j < Outputs::thread_columns; j += 2) {
        const u32 target = tile.slab(j / 16).chunk(row, j / 2 % 8) + lane_index() % 4 * 4;
        const u32 pair = output.pack_pair<Format>(Outputs::column_of(j), outputs(i, j), outputs(i, j + 1));
        asm volatile("st.shared.b32 [%0], %1;" ::"r"(target), "r"(pair) : "memory");
      }
    }
    fence_async_proxy();
    warp_barrier();
    if (lane_index() != 0) return;
    Corner corner = corner_in(out_rows(arguments), item.tile.sequence.b, item.token(first_row), item.head(first_row));
    for (int slab = 0; slab < slabs; ++slab, corner.column += slab_columns)
      tma_store(out_map(maps), corner, tile.slab(slab).base);
    tma_store_commit();
  }
};

// Adds the product of a tile's weights and values to the outputs.
template <bool is_e4m3 = values_stay_e4m3>
struct SecondProduct {
  INLINE void start(KeyValueTile values, Outputs& outputs) { start_AB(weights, values, outputs); }
  INLINE void finish(Outputs& outputs) { await_product<0>(outputs); }

  TileWeights weights;
};

// The tensor cores keep only about 14 bits of a sum of e4m3 products, and would drop all keys after the first
// thousands. So each tile is summed apart.
template <bool is_e4m3>
  requires is_e4m3
struct SecondProduct<is_e4m3> {
  INLINE void start(KeyValueTile values, auto&) {
    // The product ignores the earlier sums, but the compiler would keep them for it.
    sums.each([](int, int, float& value) { asm volatile("" : "=f"(value)); });
    start_AB(weights, values, sums);
  }
  INLINE void finish(Outputs& outputs) {
    await_product<0>(sums);
    outputs.each([&](int i, int j, float& value) { value += sums(i, j); });
  }

  E4m3Weights weights;
  Outputs sums;
};

class Consumer {
 public:
  INLINE Consumer(const Arguments& arguments, int consumer)
      : arguments_(arguments), consumer_(consumer), ping_pong_(consumer) {}

  INLINE void attend(const TensorMaps& maps, const WorkItem& item) {
    const int first_row = 64 * consumer_ + warp_row();
    Softmax softmax(arguments_, item, first_row, Slots().base());
    Outputs outputs = {};
    Queries queries(arguments_, item, query_pipeline_, 64 * consumer_, softmax);
    const TileNote note = await_keys(softmax);
    if (note.is(TileNote::exists)) {
      attend_tiles(note, queries, softmax, outputs);
    } else {
      queries.release_after(note);
      stream_.release_empty_slot();
    }

    const RowTotals totals = softmax.finish();
    apply_head_v_scale(arguments_, item, outputs);
    if constexpr (stages_output) {
      if (StagedOutput::applies(arguments_, item, first_row))
        return StagedOutput::write(arguments_, maps, item, first_row, totals, outputs);
    }
    write_outputs(arguments_, item, first_row, 0, totals, outputs);
  }

 private:
  INLINE void attend_tiles(TileNote note, Queries& queries, Softmax& softmax, Outputs& outputs) {
    SecondProduct<> product;
    {
      Scores scores;
      queries.start_ABt(stream_.keys(), scores);
      finish_scores<0>(note, queries, softmax, scores);
      product.weights.assign(scores);
    }
    // A turn holds one tile's product with the values, and the next tile's with the keys.
    for (TileNote next = look_ahead(note, softmax); !note.is(TileNote::last);) {
      Scores scores;
      Rescaling<16> rescaling;
      const TileNote earlier = note;
      if constexpr (overlaps_softmax) {
        note = looks_ahead ? next : await_keys(softmax);
        ping_pong_.take();
        queries.start_ABt(stream_.keys(), scores);
        product.start(stream_.await_values(earlier), outputs);
        ping_pong_.pass();
        rescaling = finish_scores<1>(note, queries, softmax, scores);
        next = look_ahead(note, softmax);
        finish_values(product, outputs);
      } else {
        const KeyValueTile values = stream_.await_values(earlier);
        ping_pong_.take();
        product.start(values, outputs);
        note = await_keys(softmax);
        finish_values(product, outputs);
        queries.start_ABt(stream_.keys(), scores);
        ping_pong_.pass();
        rescaling = finish_scores<0>(note, queries, softmax, scores);
      }
      rescaling.apply(outputs);
      product.weights.assign(scores);
    }
    product.start(stream_.await_values(note), outputs);
    finish_values(product, outputs);
  }

  // ptxas moves a wait for products to the top of its basic block, where it would precede the softmax that it should
  // overlap. The loop that awaits the next keys ends that block. Where V is K, it needs a third stage.
  static constexpr bool looks_ahead = overlaps_softmax && (!value_is_key || stages > 2);
  INLINE TileNote look_ahead(TileNote note, Softmax& softmax) {
    return looks_ahead && !note.is(TileNote::last) ? await_keys(softmax) : note;
  }

  INLINE TileNote await_keys(Softmax& softmax) { return stage_terms(softmax, stream_.await_keys()); }

  template <int pending>
  INLINE Rescaling<16> finish_scores(TileNote note, Queries& queries, Softmax& softmax, Scores& scores) {
    await_product<pending>(scores);
    stream_.release_keys();
    queries.release_after(note);
    const Rescaling<16> rescaling = weigh(softmax, scores, note);
    fence_operands(scores.blocks[0]);
    return rescaling;
  }

  INLINE void finish_values(SecondProduct<>& product, Outputs& outputs) {
    product.finish(outputs);
    stream_.release_values();
  }

  const Arguments& arguments_;
  int consumer_;
  PipelineState<query_stages> query_pipeline_{channels.queries};
  TileStream stream_;
  PingPong ping_pong_;
};

extern "C" __global__ void __launch_bounds__(threads, 1)
    wgmma(const __grid_constant__ Arguments arguments, const __grid_constant__ TensorMaps maps) {
  run_block(arguments, maps, [&](int number) {
    Consumer consumer(arguments, number);
    for_each_item([&](const WorkItem& item) { consumer.attend(maps, item); });
    if constexpr (stages_output) tma_store_wait();
  });
}
