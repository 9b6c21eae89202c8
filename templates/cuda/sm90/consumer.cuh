// The two products of a consumer warpgroup, which has 64 rows and `group_columns` columns of the output.
// Needs: converts_queries, group_columns, head_dim, keys_stay_e4m3, pe_dim, product_columns, q_pe_rows,
// q_rows, queries_in_registers, query_stages, seesaws, stages, tile_keys, value_dim, value_is_key, values_stay_e4m3,
// wgmma_AB, wgmma_ABt.

#pragma once

#include "cuda/sm90/channels.cuh"
#include "cuda/sm90/e4m3.cuh"
#include "cuda/sm90/wgmma_instructions.cuh"
#include "cuda/softmax.cuh"
#include "gpu/attention/epilogue.h"

using Softmax = WarpSoftmax<16, tile_keys>;
using Scores = Softmax::Scores;
using Outputs = WarpMatrix<16, group_columns>;
using TileWeights = Weights<16, tile_keys>;

constexpr int head_steps = ceil_div(key_columns, 16);
constexpr int depth_steps = head_steps + ceil_div(pe_dim, 16);

// The first of this warp's 16 rows within its warpgroup's.
INLINE int warp_row() { return warp_index() % 4 * 16; }

// Follows the pipelines of keys and values, which are one pipeline where V is K.
class TileStream {
 public:
  INLINE TileNote await_keys() {
    keys_.wait();
    const TileNote note = read_note(channels.loaded[keys_.slot()]);
    if (note.gathers(TileNote::gathers_keys)) fence_async_proxy();
    return note;
  }
  INLINE KeyValueTile keys() const { return slots_.keys(keys_.slot()); }
  INLINE void release_keys() { value_is_key ? keys_.advance() : keys_.release(); }

  INLINE KeyValueTile await_values(TileNote note) {
    if constexpr (!value_is_key) {
      values_.wait();
      if (!values_stay_e4m3 && note.gathers(TileNote::gathers_values)) fence_async_proxy();
    }
    return slots_.values(values_.slot());
  }
  INLINE void release_values() { values_.release(); }

  INLINE void release_empty_slot() {
    release_keys();
    if constexpr (value_is_key) release_values();
  }

 private:
  Slots slots_;
  PipelineState<stages> keys_{channels.keys};
  PipelineState<stages> values_{value_is_key ? channels.keys : channels.values};
};

// A warpgroup's queries, for as long as one item needs them. It may borrow those that another prepares.
class Queries {
 public:
  INLINE Queries(const Arguments& arguments, const WorkItem& item, PipelineState<query_stages>& pipeline, int first_row,
                 Softmax& softmax, bool is_borrowed = false)
      : pipeline_(pipeline), tile_{Slots().queries(pipeline.slot()).base + first_row * QueryTile::row_bytes} {
    pipeline.wait();
    if constexpr (converts_queries || prepares_queries || keys_stay_e4m3) {
      if (!is_borrowed) prepare(arguments, item, Slots().queries(pipeline.slot()), first_row + warp_row(), softmax);
      constexpr NamedBarrier prepared{8};
      if constexpr (seesaws) is_borrowed ? prepared.sync() : prepared.arrive();
    }
    if constexpr (queries_in_registers) {
      const auto matrices = tile_.as_A(warp_row());
#pragma unroll
      for (int step = 0; step < depth_steps; ++step) held_[step] = matrices.at(0, column_of(step));
      fence_async_proxy();  // TMA will overwrite what these have read.
      warp_barrier();
      pipeline.release();
    } else if (gathers_queries(arguments)) {
      fence_async_proxy();
    }
  }

  // Over these steps of 16 columns.
  template <int begin = 0, int end = depth_steps>
  INLINE void start_ABt(KeyValueTile keys, Scores& scores) {
    const Descriptor left(tile_);
    const Descriptor right(keys);
    if constexpr (queries_in_registers) fence_operands(held_);
    wgmma_fence();
#pragma unroll
    for (int step = begin; step < end; ++step) {
      const u64 key_part = right.at(KeyValueTile::offset_of(column_of(step)));
      if constexpr (queries_in_registers) {
        wgmma_ABt(scores.blocks[0], held_[step], key_part, step > 0);
      } else {
        wgmma_ABt(scores.blocks[0], left.at(QueryTile::offset_of(column_of(step))), key_part, step > 0);
      }
    }
    wgmma_commit();
  }

  // Call once the product with this tile is done.
  INLINE void release_after(TileNote note) {
    if (!queries_in_registers && note.is(TileNote::last)) pipeline_.release();
  }

 private:
  // Of this warp's 16 rows. The producer has too few threads and registers to round them in time.
  static INLINE void prepare(const Arguments& arguments, const WorkItem& item, QueryTile tile, int first_row,
                             Softmax& softmax) {
    if constexpr (converts_queries) {
      convert_queries<32, 16, head_dim, round_up(head_dim, 16)>(q_rows(arguments), item, tile, first_row);
      if constexpr (pe_dim > 0) {
        convert_queries<32, 16, pe_dim, 16 * (depth_steps - head_steps)>(q_pe_rows(arguments), item,
                                                                         tile.slab(head_slabs), first_row);
      }
      warp_barrier();
    }
    if constexpr (prepares_queries) {
#pragma unroll 2
      for (int r = uniform(first_row), end = uniform(min(r + 16, item.rows())); r < end; ++r)
        prepare_tile_row(arguments, item, tile, r);
      warp_barrier();
    }
    if constexpr (keys_stay_e4m3) {
      for_each<2>([&](int i) {
        const int r = first_row + Scores::row_of(i);
        softmax.query_scales[i] = round_to_e4m3(tile, r, r < item.rows(), softmax.query_scales[i]);
      });
    }
    fence_async_proxy();
    warpgroup_barrier();
  }

  static INLINE int column_of(int step) {
    return step < head_steps ? 16 * step : head_slabs * slab_columns + 16 * (step - head_steps);
  }

  PipelineState<query_stages>& pipeline_;
  QueryTile tile_;
  Fragment held_[queries_in_registers ? depth_steps : 1];
};

// Of the output's columns from `first`, a multiple of 64.
template <int first, int columns, class Weights>
INLINE void multiply_columns(const Weights& weights, KeyValueTile values, Outputs& outputs) {
  auto& sums = reinterpret_cast<Accumulator(&)[columns / 8]>(outputs.blocks[0][first / 8]);
  if constexpr (values_stay_e4m3) {
    const SharedTile<value_dim> transposed{values.base};
    const Descriptor right(transposed);
#pragma unroll
    for (int step = 0; step < tile_keys / 32; ++step)
      wgmma_AB(sums, weights.blocks[0][step], right.at(transposed.offset_of(16 * step)), step > 0);
  } else {
    const Descriptor right(values);
#pragma unroll
    for (int step = 0; step < tile_keys / 16; ++step)
      wgmma_AB(sums, weights.blocks[0][step], right.at(values.offset_of(first) + 16 * step * values.row_bytes), true);
  }
}

// It adds to the outputs, but with `values_stay_e4m3` it overwrites them.
template <class Weights>
INLINE void start_AB(Weights& weights, KeyValueTile values, Outputs& outputs) {
  if constexpr (!values_stay_e4m3) fence_operands(outputs.blocks[0]);
  fence_operands(weights.blocks[0]);
  wgmma_fence();
  multiply_columns<0, product_columns>(weights, values, outputs);
  if constexpr (product_columns < group_columns)
    multiply_columns<product_columns, group_columns - product_columns>(weights, values, outputs);
  wgmma_commit();
}

template <int pending, class Matrix>
INLINE void await_product(Matrix& result) {
  wgmma_wait<pending>();
  fence_operands(result.blocks[0]);
}

// As soon as a tile is known, and the one before it has been weighed.
INLINE TileNote stage_terms(Softmax& softmax, TileNote note) {
  if (!note.is(TileNote::exists)) return note;
  softmax.staged.start_strips(note.first_key(), note.is(TileNote::masked));
  softmax.staged.cover_tile(note.first_key());
  return note;
}

INLINE Rescaling<16> weigh(Softmax& softmax, Scores& scores, TileNote note) {
  if constexpr (decltype(Softmax::staged)::has_strips) {
    cp_async_wait_all();
    warp_barrier();
  }
  return softmax.weigh(scores, note.first_key(), note.is(TileNote::masked), note.is(TileNote::whole));
}

using RowTotals = FinalRows<16>;

// Writes a warp's rows straight from its registers.
INLINE void write_outputs(const Arguments& arguments, const WorkItem& item, int first_row, int first_column,
                          RowTotals totals, Outputs& outputs) {
  const bool leader = lane_index() % 4 == 0 && first_column == 0;
  totals.for_each_row(outputs, [&](int i, float row_max, float row_sum) {
    write_row(arguments, item, first_row + Outputs::row_of(i), row_max, row_sum, leader, [&](const auto& target) {
#pragma unroll
      for (int j = 0; j < Outputs::thread_columns; j += 2) {
        if (first_column + 4 * j < value_dim)
          target.store_pair(first_column + Outputs::column_of(j), outputs(0, j), outputs(0, j + 1));
      }
    });
  });
}
