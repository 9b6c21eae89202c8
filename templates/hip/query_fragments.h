// A warp's queries as operand B, in its registers or, where they leave no room, in shared memory.
// Needs: block_rows, head_dim, pe_dim, q_pe_rows, q_rows, queries_in_registers.

#pragma once

#include "gpu/attention/queries.h"
#include "hip/slices.h"

// By block of 16 rows, chunk and row.
using SharedQueries = Chunk[queries_in_registers ? 0 : block_rows / 16][depth_spans * lane_groups][16];

template <int row_blocks>
class QueryFragments {
 public:
  // Of the warps that have the same rows, the `leader` fills shared memory. `scratch` is the warp's own, for one row.
  INLINE QueryFragments(CONSTANT Arguments& arguments, const WorkItem& item, int first_row, bool leader,
                        SharedQueries& shared, float* scratch)
      : shared_(shared + first_row / 16) {
    if (!queries_in_registers && !leader) return;
    for_each<row_blocks>([&](int m) {
      Chunk own[depth_spans] = {};
      if constexpr (prepares_queries) {
        prepare(arguments, item, first_row + 16 * m, scratch, own);
      } else {
        const int r = first_row + 16 * m + pinned_lane() % 16;
        load<head_dim>(q_rows(arguments), item, r, own);
        load<pe_dim>(q_pe_rows(arguments), item, r, own + head_columns / span);
      }
      const u32 lane = pinned_lane();
      for_each<depth_spans>([&](int along) {
        if constexpr (queries_in_registers) {
          held_[m][along] = Fragment::share(own[along]);
        } else {
          shared_[m][along * lane_groups + lane / 16][lane % 16] = own[along];
        }
      });
    });
  }

  INLINE Fragment at(int m, int along) const {
    if constexpr (queries_in_registers) return held_[m][along];
    return Fragment::read(&shared_[m][along * lane_groups][lane_line()], 16);
  }

 private:
  template <int dim, class Format>
  static INLINE void load(Rows<Format> tensor, const WorkItem& item, int r, Chunk* own) {
    const u32 group = pinned_lane() / 16;
    with_step(tensor, [&](i64 step) {
      for_each<ceil_div(dim, span)>([&](int along) {
        const int d = along * span + 8 * group;
        StoredChunk<Format> stored;
        stored.template fetch<dim>(item.row_in(tensor, r), step, d, item.is_active(r));
        own[along] = to_operands<false>(stored, d, [](int) { return 1; });
      });
    });
  }

  // The warp applies `q_norm` and `rope` to a row at a time, in f32.
  static INLINE void prepare(CONSTANT Arguments& arguments, const WorkItem& item, int first_row, float* row,
                             Chunk* own) {
#pragma unroll 1
    for (int line = 0; line < min(16, item.rows() - first_row); ++line) {
      load_unscaled_query(arguments, item, first_row + line, row);
      for_each<depth_spans>([&](int along) {
        const bool is_rotary = along * span >= head_columns;
        const int d = along * span + 8 * lane_group() + (is_rotary ? head_dim - head_columns : 0);
        const int end = is_rotary ? head_dim + pe_dim : head_dim;
        if (lane_line() == line) own[along] = pack_chunk<false>([&](int i) { return d + i < end ? row[d + i] : 0; });
      });
      warp_barrier();
    }
  }

  Chunk (*shared_)[depth_spans * lane_groups][16];
  Fragment held_[row_blocks][depth_spans];
};
