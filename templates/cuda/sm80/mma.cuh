// Attention on mma.sync. The warps of a block divide three things among them: the query rows; the keys of a tile, so
// that the few rows of decoding still occupy several warps; and the columns of a V too wide for one warp's registers.
// Needs: block_rows, column_warps, is_paged, key_slice, key_warps, occupancy, queries_in_registers, raw_key_pitch,
// raw_value_pitch, tile_keys, value_dim, value_is_key, value_slice.

#include "cuda/sm80/pipeline.cuh"
#include "cuda/softmax.cuh"
#include "gpu/attention/epilogue.h"

constexpr int row_warps = threads / 32 / (key_warps * column_warps);
constexpr int row_blocks = block_rows / row_warps / 16;  // A warp's share, in blocks of 16.
constexpr int key_blocks = tile_keys / key_warps / 16;
constexpr int thread_rows = 2 * row_blocks;
// Column warps interleave within every slice, so that each has work in all of them.
constexpr int column_blocks = ceil_div(value_columns, 16 * column_warps);
static_assert(row_blocks * row_warps * 16 == block_rows && key_blocks * key_warps * 16 == tile_keys &&
              tile_rows <= block_rows);
static_assert(value_slice % (16 * column_warps) == 0);

// One warp's part of the block's rows.
class WarpAttention {
 public:
  INLINE WarpAttention(const Arguments& arguments, const WorkItem& item, const SlicePipeline& pipeline)
      : arguments_(arguments),
        item_(item),
        queries_(pipeline.queries().as_A(first_row())),
        softmax_(arguments, item, first_row(), pipeline.queries().base) {
    if constexpr (Staged::has_strips) {
      start_strips(pipeline.tile());
      cp_async_commit();
      cp_async_wait<0>();
    }
    if constexpr (queries_in_registers) {
#pragma unroll
      for (int i = 0; i < row_blocks * (depth / 16); ++i)
        held_queries_[i] = queries_.at(i % row_blocks * 16, i / row_blocks * 16);
    }
  }

  INLINE void attend(SlicePipeline& pipeline) {
    softmax_.staged.cover_tile(pipeline.tile().first());
    Scores scores = {};
    Slice slice;
    unrolled<key_slices>([&](auto index) {
      slice = pipeline.take<index>();
      multiply_ABt(slice, index * key_slice, scores);
    });

    const KeyTile tile = pipeline.tile();
    const int first = tile.first() + first_key();
    const bool whole = all_keys_exist<16 * key_blocks>(arguments_, item_.tile.sequence, first);
    if constexpr (Staged::has_strips) {
      cp_async_wait<tile_slices - 1>();  // They joined the group of the next slice that was started.
      warp_barrier();
    }
    softmax_.weigh(scores, first, !tile.is_full() || (is_paged && !whole), whole).apply(outputs_);
    WarpWeights weights;
    weights.assign(scores);
    if constexpr (Staged::has_strips) start_strips(pipeline.next_tile());

    if constexpr (value_is_key) multiply_AB(slice, 0, value_columns, weights, first);
    unrolled<value_slices>([&](auto index) {
      multiply_AB(pipeline.take<key_slices + index>(), index * value_slice, value_slice, weights, first);
    });
  }

  // Leaves the state over all keys in the first of the warps that divided them. Overwrites shared memory.
  INLINE void join_key_warps(float* shared) {
    constexpr int per_row = 2 + 4 * column_blocks;
    constexpr int per_warp = 32 * thread_rows * per_row;
    static_assert((threads / 32 - threads / 32 / key_warps) * per_warp * sizeof(float) <= shared_bytes);
    const auto state_of = [&](int partner, int i) {
      return shared + (warp_index() / key_warps * (key_warps - 1) + partner - 1) * per_warp + 32 * i * per_row +
             lane_index();
    };
    cp_async_wait_block<0>();
    if (key_warp() > 0) {
      for_each<thread_rows, per_row>([&](int i, int j) {
        state_of(key_warp(), i)[32 * j] = j == 0   ? softmax_.row_max[i]
                                          : j == 1 ? softmax_.row_sum[i]
                                                   : outputs_(i, j - 2);
      });
    }
    block_barrier();
    if (key_warp() > 0) return;
#pragma unroll 1
    for (int partner = 1; partner < key_warps; ++partner)
      for_each<thread_rows>([&](int i) {
        const float* other = state_of(partner, i);
        const float joint = fmaxf(softmax_.row_max[i], other[0]);
        const float own_factor = rescale_factor(softmax_.row_max[i], joint);
        const float other_factor = rescale_factor(other[0], joint);
        softmax_.row_max[i] = joint;
        softmax_.row_sum[i] = softmax_.row_sum[i] * own_factor + other[32] * other_factor;
        for_each<4 * column_blocks>(
            [&](int j) { outputs_(i, j) = outputs_(i, j) * own_factor + other[32 * (j + 2)] * other_factor; });
      });
  }

  INLINE void write() {
    if (key_warp() > 0) return;
    apply_head_v_scale(arguments_, item_, outputs_);
    const bool leader = lane_index() % 4 == 0 && column_warp() == 0;
    softmax_.finish().for_each_row(outputs_, [&](int i, float row_max, float row_sum) {
      write_row(arguments_, item_, row_of(i), row_max, row_sum, leader, [&](const auto& target) {
        for_each<column_blocks, 2>([&](int block, int half) {
          if constexpr (raw_value_pitch > 0) {
            const int d = column_of(block) + lane_index() % 4 * 4 + 2 * half;
            if (d < value_dim) target.store_pair(d, outputs_(0, 4 * block + half), outputs_(0, 4 * block + half + 2));
          } else if (const int d = column_of(block) + 8 * half; d < value_dim) {
            const int j = 4 * block + 2 * half;
            target.store_pair(d + lane_index() % 4 * 2, outputs_(0, j), outputs_(0, j + 1));
          }
        });
      });
    });
  }

 private:
  using Softmax = WarpSoftmax<16 * row_blocks, 16 * key_blocks>;
  using Scores = Softmax::Scores;
  using Staged = decltype(Softmax::staged);
  using WarpWeights = Weights<16 * row_blocks, 16 * key_blocks>;

  static INLINE int key_warp() { return warp_index() % key_warps; }
  static INLINE int column_warp() { return warp_index() / key_warps % column_warps; }
  static INLINE int first_row() {
    return row_warps == 1 ? 0 : warp_index() / (key_warps * column_warps) * row_blocks * 16;
  }
  static INLINE int first_key() { return key_warp() * key_blocks * 16; }
  static INLINE int row_of(int i) { return first_row() + Scores::row_of(i); }
  static INLINE int column_of(int block) { return 16 * (block * column_warps + column_warp()); }

  INLINE void start_strips(KeyTile tile) const {
    if (tile.exists()) softmax_.staged.start_strips(tile.first() + first_key(), !tile.is_full() || is_paged);
  }

  template <int pitch = raw_key_pitch>
  INLINE void multiply_ABt(Slice keys, int first_column, Scores& scores) const {
    const auto matrices = keys.as_Bt(first_key());
#pragma unroll
    for (int column = 0; column < key_slice && first_column + column < depth; column += 16) {
      Fragment queries[row_blocks];
#pragma unroll
      for (int m = 0; m < row_blocks; ++m) {
        const int d = first_column + column;
        queries[m] = queries_in_registers ? held_queries_[d / 16 * row_blocks + m] : queries_.at(16 * m, d);
      }
#pragma unroll
      for (int n = 0; n < key_blocks; ++n) {
        Fragment right;
        if constexpr (pitch > 0) {
          right = RawTile<KeyCache, pitch>{keys.base}.as_Bt(first_key() + 16 * n, column);
        } else {
          right = matrices.at(16 * n, column);
        }
        for_each<row_blocks, 2>([&](int m, int half) { mma(scores.blocks[m][2 * n + half], queries[m], right, half); });
      }
    }
  }

  template <class Terms>
  static INLINE Fragment raw_values(auto tile, const Terms& staged, int first_position, int n, int column) {
    if constexpr (Terms::has_value_scales) {
      const auto terms = staged.of_values(first_position, n);
      return tile.as_B(first_key() + 16 * n, column, [&](int j) {
        const auto [factor] = terms(0, j);
        return factor;
      });
    } else {
      return tile.as_B(first_key() + 16 * n, column);
    }
  }

  template <int pitch = raw_value_pitch>
  INLINE void multiply_AB(Slice values, int first_column, int columns, const WarpWeights& weights, int first_position) {
    const auto matrices = values.as_B(first_key(), column_of(0));
    for_each<key_blocks, column_blocks>([&](int n, int block) {
      const int column = 16 * block * column_warps - first_column;
      if (column < 0 || column >= columns) return;
      if (value_columns % (16 * column_warps) != 0 && column_of(block) >= value_columns) return;
      Fragment right;
      if constexpr (pitch > 0) {
        right = raw_values(RawTile<ValueCache, pitch>{values.base}, softmax_.staged, first_position, n,
                           column + column_of(0));
      } else {
        right = matrices.at(16 * n, column);
      }
      for_each<row_blocks, 2>(
          [&](int m, int half) { mma(outputs_.blocks[m][2 * block + half], weights.blocks[m][n], right, half); });
    });
  }

  const Arguments& arguments_;
  const WorkItem& item_;
  QueryTile::Matrices<false> queries_;
  Fragment held_queries_[queries_in_registers ? row_blocks * (depth / 16) : 1];
  Softmax softmax_;
  WarpMatrix<16 * row_blocks, 16 * column_blocks> outputs_ = {};
};

extern "C" __global__ void __launch_bounds__(threads, occupancy) mma(const __grid_constant__ Arguments arguments) {
  extern __shared__ __align__(128) float shared_memory[];
  // In shared memory, what is the same for the whole block takes no registers in the main loop.
  __shared__ __align__(8) u8 item_bytes[sizeof(WorkItem)];
  WorkItem& item = *reinterpret_cast<WorkItem*>(item_bytes);
  pdl_wait();
  pdl_launch_dependents();
  if (threadIdx.x == 0) item = WorkItem({block_index(), 0});
  for (;; block_barrier()) {
    if (threadIdx.x == 0) item.advance(arguments);
    block_barrier();
    if (item.is_idle()) return;
    SlicePipeline pipeline(arguments, item, __cvta_generic_to_shared(shared_memory));
    WarpAttention warp(arguments, item, pipeline);
    for (; pipeline.tile().exists(); pipeline.advance()) warp.attend(pipeline);
    if constexpr (key_warps > 1) warp.join_key_warps(shared_memory);
    warp.write();
    if (item.is_last()) return;
  }
}
