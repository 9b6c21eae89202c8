// Attention on Metal 4's matmul2d, which reaches the GPU's neural accelerators. Each SIMD-group keeps 16 rows of
// queries and outputs in cooperative tensors.
//
// Which lane holds which element differs among GPUs, so elements are only ever reached by their coordinates. Whatever
// needs a whole row passes through a board in threadgroup memory, where two neighbouring lanes own each row.

namespace ops = mpp::tensor_ops;

constant constexpr int board_pitch = tile_keys + 4;
constant constexpr int lane_columns = tile_keys / 2;
static_assert(tile_rows <= 16 * simds && slice_width == larger(depth, value_dim), "a product takes one slice");

using Staged = metal::tensor<threadgroup Operand, metal::dextents<int, 2>, metal::tensor_inline>;

INLINED Staged view_of(threadgroup Quad* slice, int columns) {
  const metal::array<int, 2> strides = {1, slice_pitch};
  return Staged(reinterpret_cast<threadgroup Operand*>(slice), metal::dextents<int, 2>(columns, int(tile_keys)),
                strides);
}

// Calls `visit(i, row, column)` for each element that this lane holds.
template <class Tensor, class Visit>
INLINED void for_each_element(thread Tensor& tensor, Visit visit) {
  UNROLL for (u16 i = 0; i < tensor.get_capacity(); ++i) {
    if (!tensor.is_valid_element(i)) continue;
    const auto index = tensor.get_multidimensional_index(i);
    visit(i, int(index[1]), int(index[0]));
  }
}

// A SIMD-group's 16 rows of `tile_keys` floats. All its lanes call `put` and `take` together.
class Board {
 public:
  INLINED Board(threadgroup float* memory, int lane) thread : memory_(memory),
                                                              row_(lane / 2),
                                                              first_column_(lane % 2 * lane_columns) {}

  INLINED int row() const thread { return row_; }
  INLINED int first_column() const thread { return first_column_; }
  // This lane's `lane_columns`.
  INLINED threadgroup float* own() const thread { return memory_ + row_ * board_pitch + first_column_; }
  // In the padding, one more float for each row.
  INLINED threadgroup float& margin(int row) const thread { return memory_[row * board_pitch + tile_keys]; }

  // Each copies the tensor's columns from `first`, as many as the board has.
  template <class Tensor>
  INLINED void put(thread Tensor& tensor, int first) const thread {
    threadgroup float* memory = memory_;
    simdgroup_barrier(mem_flags::mem_threadgroup);
    for_each_element(tensor, [&](u16 i, int row, int column) {
      if (u32(column - first) < u32(tile_keys)) memory[row * board_pitch + column - first] = tensor[i];
    });
    simdgroup_barrier(mem_flags::mem_threadgroup);
  }

  template <class Tensor>
  INLINED void take(thread Tensor& tensor, int first) const thread {
    const threadgroup float* memory = memory_;
    simdgroup_barrier(mem_flags::mem_threadgroup);
    for_each_element(tensor, [&](u16 i, int row, int column) {
      if (u32(column - first) < u32(tile_keys)) tensor[i] = Operand(memory[row * board_pitch + column - first]);
    });
    simdgroup_barrier(mem_flags::mem_threadgroup);
  }

 private:
  threadgroup float* memory_;
  int row_, first_column_;
};

// Turns this lane's products into weights in place. Returns the factor for the row's outputs so far.
INLINED float weigh_row(const thread WorkItem& item, const thread Row& row, int first_place, bool visible,
                        threadgroup float* products, thread Softmax& state) {
  float exponents[lane_columns];
  float largest = hidden_exponent;
  UNROLL for (int i = 0; i < lane_columns; ++i) {
    exponents[i] = exponent_of(item, row, item.key_at(first_place + i), products[i], visible);
    largest = max(largest, exponents[i]);
  }
  const float factor = state.admit(max(largest, simd_shuffle_xor(largest, ushort(1))));
  UNROLL for (int i = 0; i < lane_columns; ++i) products[i] = state.weigh(exponents[i]);
  return factor;
}

KERNEL(tensor_attention) {
  threadgroup Quad slice[slice_quads];
  threadgroup float boards[simds][16 * board_pitch];
  const WorkItem item(arguments, POSITION);
  if (item.is_idle()) return;
  const Board board(boards[item.simd], item.lane);
  const int r = 16 * item.simd + board.row();

  using Mode = ops::matmul2d_descriptor::mode;
  constexpr auto first_shape = ops::matmul2d_descriptor(16, tile_keys, depth, false, true, false, Mode::multiply);
  constexpr auto second_shape =
      ops::matmul2d_descriptor(16, value_dim, tile_keys, false, false, false, Mode::multiply_accumulate);
  ops::matmul2d<first_shape, metal::execution_simdgroup> first_product;
  ops::matmul2d<second_shape, metal::execution_simdgroup> second_product;
  Staged keys = view_of(slice, depth);
  Staged values = view_of(slice, value_dim);
  auto queries = first_product.get_left_input_cooperative_tensor<Operand, Operand, float>();
  auto weights = second_product.get_left_input_cooperative_tensor<Operand, Operand, float>();
  using Queries = metal::remove_addrspace_t<decltype(queries)>;
  using Weights = metal::remove_addrspace_t<decltype(weights)>;
  auto products = first_product.get_destination_cooperative_tensor<Queries, Staged, float>();
  auto outputs = second_product.get_destination_cooperative_tensor<Weights, Staged, float>();
  auto totals = second_product.get_destination_cooperative_tensor<Weights, Staged, float>();
  for_each_element(outputs, [&](u16 i, int, int) { outputs[i] = totals[i] = 0; });

  const Query query(item, r);
  for (int first = 0; first < depth; first += tile_keys) {
    for (int column = 0; column < lane_columns; column += 4) {
      const float4 quad = query.quad(item, first + board.first_column() + column);
      UNROLL for (int i = 0; i < 4; ++i) board.own()[column + i] = quad[i];
    }
    board.take(queries, first);
  }

  const Row row = item.row(r);
  Softmax state, total_state;
  const auto carry = [&] {
    const float factor = total_state.absorb(state);
    if (carries_sums) {
      if (board.first_column() == 0) board.margin(board.row()) = factor;
      simdgroup_barrier(mem_flags::mem_threadgroup);
    }
    for_each_element(outputs, [&](u16 i, int of, int) {
      totals[i] = carries_sums ? fma(totals[i], board.margin(of), outputs[i]) : outputs[i];
      outputs[i] = 0;
    });
  };
  CarrySchedule schedule;
  for (KeyWalk walk(item); walk.advance(item);) {
    if (schedule.is_due_before(walk.first_place())) carry();
    const Stager stager(item, slice, walk.first_place());
    stager.keys(item, 0, depth);
    first_product.run(queries, keys, products);
    board.put(products, 0);

    const int first_place = walk.first_place() + board.first_column();
    const float factor = walk.is_full_and_mapped(item) ? weigh_row(item, row, first_place, true, board.own(), state)
                                                       : weigh_row(item, row, first_place, false, board.own(), state);
    if (board.first_column() == 0) board.margin(board.row()) = factor;
    board.take(weights, 0);
    if (simd_any(factor != 1)) for_each_element(outputs, [&](u16 i, int of, int) { outputs[i] *= board.margin(of); });

    stager.values(item, 0, value_dim);
    second_product.run(weights, values, outputs);
  }

  carry();
  const RowOutput output(item, r, state.reference, total_state.sum + simd_shuffle_xor(total_state.sum, ushort(1)),
                         board.first_column() == 0, item.share.parts > 1);
  for (int first = 0; first < value_dim; first += tile_keys) {
    board.put(totals, first);
    for (int column = 0; column < lane_columns; ++column)
      output.store(item, first + board.first_column() + column, board.own()[column]);
  }
}
