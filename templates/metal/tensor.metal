// Attention on Metal 4's matmul2d, which reaches the GPU's neural accelerators. Each SIMD-group keeps 16 rows of
// queries and outputs in cooperative tensors.
//
// Which lane holds which element differs among GPUs, so elements are only ever reached by their coordinates. Whatever
// needs a whole row passes through a board in threadgroup memory, where two neighbouring lanes own each row.
// Needs: after_dropout, carries_sums, Operand, Row, slice_width, tile_keys, value_dim.

#include <metal_tensor>

#include <MetalPerformancePrimitives/MetalPerformancePrimitives.h>

#include "gpu/attention/epilogue.h"
#include "gpu/block.h"
#include "metal/scores.metal"
#include "metal/staging.metal"

// For an earlier target, Apple's headers compile cooperative operands to code that is silently wrong.
#if __ENVIRONMENT_OS_VERSION_MIN_REQUIRED__ < 260200
#error "This kernel needs a deployment target of 26.2 or later: pass -mmacosx-version-min=26.2"
#endif

namespace ops = mpp::tensor_ops;

constant constexpr int board_pitch = tile_keys + 4;
constant constexpr int lane_columns = tile_keys / 2;
static_assert(tile_rows <= 16 * warps && slice_width == larger(depth, value_dim), "a product takes one slice");

using Staged = metal::tensor<threadgroup Operand, metal::dextents<int, 2>, metal::tensor_inline>;

INLINE Staged view_of(threadgroup Quad* slice, int columns) {
  const metal::array<int, 2> strides = {1, slice_pitch};
  return Staged(reinterpret_cast<threadgroup Operand*>(slice), metal::dextents<int, 2>(columns, int(tile_keys)),
                strides);
}

// Calls `visit(i, row, column)` for each element that this lane holds.
template <class Tensor, class Visit>
INLINE void for_each_element(thread Tensor& tensor, Visit visit) {
#pragma unroll
  for (u16 i = 0; i < tensor.get_capacity(); ++i) {
    if (!tensor.is_valid_element(i)) continue;
    const auto index = tensor.get_multidimensional_index(i);
    visit(i, int(index[1]), int(index[0]));
  }
}

// A SIMD-group's 16 rows of `tile_keys` floats. All its lanes call `put` and `take` together.
class Board {
 public:
  INLINE Board(threadgroup float* memory, int lane) thread : memory_(memory),
                                                             row_(lane / 2),
                                                             first_column_(lane % 2 * lane_columns) {}

  INLINE int row() const thread { return row_; }
  INLINE int first_column() const thread { return first_column_; }
  // This lane's `lane_columns`.
  INLINE threadgroup float* own() const thread { return memory_ + row_ * board_pitch + first_column_; }
  // In the padding, one more float for each row.
  INLINE threadgroup float& margin(int row) const thread { return memory_[row * board_pitch + tile_keys]; }

  // Each copies the tensor's columns from `first`, as many as the board has.
  template <class Tensor>
  INLINE void put(thread Tensor& tensor, int first) const thread {
    threadgroup float* memory = memory_;
    warp_barrier();
    for_each_element(tensor, [&](u16 i, int row, int column) {
      if (u32(column - first) < u32(tile_keys)) memory[row * board_pitch + column - first] = tensor[i];
    });
    warp_barrier();
  }

  template <class Tensor>
  INLINE void take(thread Tensor& tensor, int first) const thread {
    const threadgroup float* memory = memory_;
    warp_barrier();
    for_each_element(tensor, [&](u16 i, int row, int column) {
      if (u32(column - first) < u32(tile_keys)) tensor[i] = Operand(memory[row * board_pitch + column - first]);
    });
    warp_barrier();
  }

 private:
  threadgroup float* memory_;
  int row_, first_column_;
};

// Turns this lane's products into weights in place. Returns the factor for the row's outputs so far.
INLINE float weigh_row(constant Arguments& arguments, const thread WorkItem& item, const thread Row& row,
                       int first_position, bool visible, threadgroup float* products, thread Softmax& state) {
  float exponents[lane_columns];
  float largest = lowest_score();
#pragma unroll
  for (int i = 0; i < lane_columns; ++i) {
    exponents[i] = exponent_of(arguments, item, row, key_at(arguments, item, first_position + i), products[i], visible);
    largest = max(largest, exponents[i]);
  }
  const float factor = state.raise(max(largest, shuffle_xor(largest, 1)));
  for_each<lane_columns>([&](int i) {
    const int k_idx = key_at(arguments, item, first_position + i);
    products[i] = after_dropout(arguments, item.tile.sequence, row, k_idx, state.weigh(exponents[i]));
  });
  return factor;
}

INLINE void attend(constant Arguments& arguments, const thread WorkItem& item, threadgroup Quad* slice,
                   const Board board) {
  const int r = 16 * warp_index() + board.row();

  using Mode = ops::matmul2d_descriptor::mode;
  constexpr auto abt_shape = ops::matmul2d_descriptor(16, tile_keys, depth, false, true, false, Mode::multiply);
  constexpr auto ab_shape =
      ops::matmul2d_descriptor(16, value_dim, tile_keys, false, false, false, Mode::multiply_accumulate);
  ops::matmul2d<abt_shape, metal::execution_simdgroup> multiply_ABt;
  ops::matmul2d<ab_shape, metal::execution_simdgroup> multiply_AB;
  Staged keys = view_of(slice, depth);
  Staged values = view_of(slice, value_dim);
  auto queries = multiply_ABt.get_left_input_cooperative_tensor<Operand, Operand, float>();
  auto weights = multiply_AB.get_left_input_cooperative_tensor<Operand, Operand, float>();
  using Queries = metal::remove_addrspace_t<decltype(queries)>;
  using Weights = metal::remove_addrspace_t<decltype(weights)>;
  auto products = multiply_ABt.get_destination_cooperative_tensor<Queries, Staged, float>();
  auto outputs = multiply_AB.get_destination_cooperative_tensor<Weights, Staged, float>();
  auto totals = multiply_AB.get_destination_cooperative_tensor<Weights, Staged, float>();
  for_each_element(outputs, [&](u16 i, int, int) { outputs[i] = totals[i] = 0; });

  const Query query(arguments, item, r);
  for (int first = 0; first < depth; first += tile_keys) {
    for (int column = 0; column < lane_columns; column += 4) {
      const float4 quad = query.quad(arguments, item, first + board.first_column() + column);
      for_each<4>([&](int i) { board.own()[column + i] = quad[i]; });
    }
    board.take(queries, first);
  }

  const Row row = item.row(arguments, r);
  Softmax state, total_state;
  const auto carry = [&] {
    const float factor = total_state.absorb(state);
    if (carries_sums) {
      if (board.first_column() == 0) board.margin(board.row()) = factor;
      warp_barrier();
    }
    for_each_element(outputs, [&](u16 i, int of, int) {
      totals[i] = carries_sums ? fma(totals[i], board.margin(of), outputs[i]) : outputs[i];
      outputs[i] = 0;
    });
  };
  CarrySchedule schedule;
  KeyWalk walk(arguments, item);
  for (KeyTile tile; (tile = walk.next(arguments, item)).exists();) {
    if (schedule.is_due_before(tile.first())) carry();
    const Stager stager(arguments, item, slice, tile.first());
    stager.keys(arguments, item, 0, depth);
    multiply_ABt.run(queries, keys, products);
    board.put(products, 0);

    const int first_position = tile.first() + board.first_column();
    const float factor = is_full_and_mapped(arguments, item, tile)
                             ? weigh_row(arguments, item, row, first_position, true, board.own(), state)
                             : weigh_row(arguments, item, row, first_position, false, board.own(), state);
    if (board.first_column() == 0) board.margin(board.row()) = factor;
    board.take(weights, 0);
    if (warp_any(factor != 1)) for_each_element(outputs, [&](u16 i, int of, int) { outputs[i] *= board.margin(of); });

    stager.values(arguments, item, 0, value_dim);
    multiply_AB.run(weights, values, outputs);
  }

  carry();
  const float row_sum = total_state.row_sum + shuffle_xor(total_state.row_sum, 1);
  for (int first = 0; first < value_dim; first += tile_keys) {
    board.put(totals, first);
    const int d = first + board.first_column();
    write_row(arguments, item, r, state.row_max, row_sum, d == 0, [&](auto output) {
      for (int column = 0; column < min(lane_columns, value_dim - d); ++column)
        output.store(d + column, board.own()[column]);
    });
  }
}

KERNEL(tensor_attention) {
  threadgroup Quad slice[slice_quads];
  threadgroup float boards[warps][16 * board_pitch];
  WorkItem item(arguments, block_index());
  if (item.is_idle()) return;
  do {
    attend(arguments, item, slice, Board(boards[warp_index()], lane_index()));
  } while (next_item(arguments, item));
}
