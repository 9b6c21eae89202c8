// Attention on WMMA or MFMA. It computes Sᵀ = K·Qᵀ and Oᵀ = Vᵀ·Pᵀ, so that a lane keeps one query, and its weights are
// operand B as they stand. The warps of a block divide three things among them: the query rows; the keys of a tile, so
// that the few rows of decoding still occupy several warps; and the columns of a V too wide for one warp's registers.
// Needs: block_rows, column_warps, head_dim, is_paged, key_warps, pe_dim, slice_columns, stages, tile_keys, value_dim.

#include "gpu/attention/epilogue.h"
#include "gpu/block.h"
#include "hip/pipeline.h"
#include "hip/query_fragments.h"
#include "hip/softmax.h"

constexpr int row_warps = warps / (key_warps * column_warps);
constexpr int row_blocks = block_rows / row_warps / 16;  // These are a warp's share.
constexpr int warp_keys = tile_keys / key_warps;
constexpr int key_spans = warp_keys / span;
// Column warps interleave within every slice, so that each has work in all of them.
constexpr int slab_step = value_slab * column_warps;
constexpr int value_slabs = ceil_div(value_dim, slab_step);
static_assert(row_blocks * row_warps * 16 == block_rows && key_spans * span * key_warps == tile_keys &&
              tile_rows <= block_rows && slice_columns % slab_step == 0);

struct Shared {
  union {
    float unprepared[warps][head_dim + pe_dim];
    Slot slots[stages];
    float partners[key_warps > 1 ? warps : 0][2 * lane_sums][warp_size];
  };
  int keys[tile_keys];
  SharedQueries queries;
};

// One warp's part of the block's rows.
class WarpAttention {
 public:
  INLINE WarpAttention(CONSTANT Arguments& arguments, const WorkItem& item, Shared& shared)
      : arguments_(arguments),
        item_(item),
        shared_(shared),
        queries_(reread(arguments), item, first_row(), key_warp() == 0 && column_warp() == 0, shared.queries,
                 shared.unprepared[warp_]) {
    for_each<row_blocks>([&](int m) { softmax_[m].start(reread(arguments), item, row_of(m)); });
    if constexpr (prepares_queries) block_barrier();
  }

  INLINE void attend(SlicePipeline& pipeline) {
    const KeyTile tile = pipeline.tile();
    Sums products[row_blocks][warp_keys / 16] = {};
    Fragment weights[row_blocks][key_spans];
    pipeline.consume_tile([&]<int number>(const Slice<number>&, const Slot& slot) {
      if constexpr (number < key_slices) multiply_keys<Slice<number>>(slot.keys, products);
      if constexpr (number == key_slices - 1) weigh(tile, products, weights);
      if constexpr (number >= key_slices) multiply_values<Slice<number>>(slot.values, weights);
    });
  }

  // Gives each of the warps that divided the keys the state over all of them. Overwrites the slots.
  INLINE void join_key_warps() {
    for_each<row_blocks>([&](int m) {
      auto& state = softmax_[m].state;
      float joint = state.row_max;
      join<1>([&](int) { return joint; }, [&](int, float x) { joint = x; }, [](float x, float y) { return max(x, y); });
      const float factor = rescale_factor(state.row_max, joint);
      const auto add = [](float x, float y) { return x + y; };
      state.row_max = joint;
      join<1>([&](int) { return state.row_sum * factor; }, [&](int, float x) { state.row_sum = x; }, add);
      for_each<value_slabs>([&](int slab) {
        Sums* sums = outputs_[m][slab];
        join<2 * lane_sums>([&](int i) { return sums[i / lane_sums][i % lane_sums] * factor; },
                            [&](int i, float x) { sums[i / lane_sums][i % lane_sums] = x; }, add);
      });
    });
  }

  INLINE void write(CONSTANT Arguments& arguments) const {
    if (key_warp() > 0) return;
    const u32 group = pinned_lane() / 16;
    const bool leader = group == 0 && column_warp() == 0;
    for_each<row_blocks>([&](int m) {
      const auto& state = softmax_[m].state;
      write_row(arguments, item_, row_of(m), state.row_max, warp_sum<16>(state.row_sum), leader, [&](auto output) {
        for_each<value_slabs, lane_sums>([&](int slab, int e) {
          const int d = column_of(slab) + ValueSlot::column_of_sum(group, e);
          const auto sum = [&](int block) { return outputs_[m][slab][block][e] / weight_scale; };
          if (d + 1 < value_dim) output.store_pair(d, sum(0), sum(1));
          if (value_dim % 2 != 0 && d + 1 == value_dim) output.store(d, sum(0));
        });
      });
    });
  }

 private:
  INLINE int key_warp() const { return warp_ % key_warps; }
  INLINE int column_warp() const { return warp_ / key_warps % column_warps; }
  INLINE int first_row() const { return warp_ / (key_warps * column_warps) % row_warps * row_blocks * 16; }
  INLINE int first_key() const { return key_warp() * warp_keys; }
  INLINE int row_of(int m) const { return first_row() + 16 * m + pinned_lane() % 16; }
  INLINE int column_of(int slab) const { return slab * slab_step + column_warp() * value_slab; }

  template <class Keys>
  INLINE void multiply_keys(const KeySlot& slot, Sums (&products)[row_blocks][warp_keys / 16]) const {
    constexpr int first_span = ((Keys::part == Part::rotary ? head_columns : 0) + Keys::first) / span;
    constexpr int blocks = warp_keys / 16;
    Fragment queries[Keys::width / span][row_blocks];
    const auto read = [&](int i) {
      if (i % blocks == 0)
        for_each<row_blocks>([&](int m) { queries[i / blocks][m] = queries_.at(m, first_span + i / blocks); });
      return slot.fragment(first_key() / 16 + i % blocks, i / blocks);
    };
    for_each_fragment<Keys::width / span * blocks>(read, [&](int i, const Fragment& keys) {
      for_each<row_blocks>([&](int m) { add_product(products[m][i % blocks], keys, queries[i / blocks][m]); });
    });
    for_each<row_blocks, blocks>([&](int m, int block) { products[m][block] = pinned(products[m][block]); });
  }

  INLINE void weigh(KeyTile tile, const Sums (&products)[row_blocks][warp_keys / 16],
                    Fragment (&weights)[row_blocks][key_spans]) {
    const int* listed = shared_.keys + first_key();
    bool has_holes = false;
    if constexpr (is_paged)
      for_each<ceil_div(warp_keys, warp_size)>(
          [&](int i) { has_holes |= warp_any(listed[(warp_size * i + lane_index()) % warp_keys] < 0); });
    const LaneKeys keys = {tile.first() + first_key(), listed, !tile.is_full() || has_holes};
    for_each<row_blocks>([&](int m) {
      softmax_[m].weigh(reread(arguments_), item_.tile.sequence, keys, products[m], weights[m], [&](float factor) {
        for_each<value_slabs, 2>([&](int slab, int block) { outputs_[m][slab][block] *= factor; });
      });
    });
  }

  template <class Values>
  INLINE void multiply_values(const ValueSlot& slot, const Fragment (&weights)[row_blocks][key_spans]) {
    constexpr int blocks = 2 * ceil_div(Values::width, slab_step);
    const auto sums = [&](int m, int block) -> Sums& {
      return outputs_[m][Values::first / slab_step + block / 2][block % 2];
    };
    const auto read = [&](int i) {
      // Beyond the last slab, a warp's sums are never written, and it repeats the first.
      const int column = column_of(i % blocks / 2);
      const int first = Values::width % slab_step == 0 || column < Values::width ? column : 0;
      return slot.fragment(first / 16 + i % 2, first_key() / span + i / blocks);
    };
    for_each_fragment<key_spans * blocks>(read, [&](int i, const Fragment& values) {
      for_each<row_blocks>([&](int m) { add_product(sums(m, i % blocks), values, weights[m][i / blocks]); });
    });
    for_each<row_blocks, blocks>([&](int m, int block) { sums(m, block) = pinned(sums(m, block)); });
  }

  // Sets each of a lane's `count` values to the join of those of its partners, in their order.
  template <int count, class Get, class Set, class Join>
  INLINE void join(Get get, Set set, Join join_two) const {
    const u32 lane = pinned_lane();
    block_barrier();
    for_each<count>([&](int i) { shared_.partners[warp_][i][lane] = get(i); });
    block_barrier();
    for_each<count>([&](int i) {
      const auto of = [&](int partner) { return shared_.partners[warp_ - key_warp() + partner][i][lane]; };
      float joined = of(0);
      for_each<key_warps - 1>([&](int partner) { joined = join_two(joined, of(partner + 1)); });
      set(i, pinned(joined));
    });
  }

  CONSTANT Arguments& arguments_;
  const WorkItem& item_;
  Shared& shared_;
  u32 warp_ = uniform(warp_index());
  QueryFragments<row_blocks> queries_;
  LaneSoftmax<key_spans> softmax_[row_blocks];
  Sums outputs_[row_blocks][value_slabs][2] = {};
};

KERNEL(matrix) {
  DYNAMIC_SHARED(Shared, shared);
  WorkItem item({block_index(), 0});
  for (;; block_barrier()) {
    item.advance(reread(arguments));
    if (item.is_idle()) return;
    SlicePipeline pipeline(reread(arguments), item, shared.slots, shared.keys);
    WarpAttention warp(arguments, item, shared);
    while (pipeline.tile().exists()) warp.attend(pipeline);
    if constexpr (key_warps > 1) warp.join_key_warps();
    warp.write(reread(arguments));
    if (item.is_last()) return;
  }
}
