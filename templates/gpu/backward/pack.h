// Packs one side's rows, and works out each query's `Statistics`. dO takes in `out_scale`.
// Needs: grad_lse_rows, has_grad_lse, has_lse, has_out, head_dim, head_is_aligned, head_rows, lse_rows, out_is_aligned,
// out_rows, out_scale, owned_tile, owns_keys, packed_slabs, PackedFormat, pe_dim, rotary_column, rotary_is_aligned,
// rotary_rows, slab_columns, value_dim, value_is_aligned, value_rows.

#include "gpu/backward/packed.h"
#include "gpu/runs.h"

CONSTEXPR int chunk_size = 8;
CONSTEXPR int row_lanes = 8;
using Chunk = Array<float, chunk_size>;

INLINE float sum_over_row(float x) {
  for (int distance = 1; distance < row_lanes; distance *= 2) x += shuffle_xor(x, distance);
  return x;
}

INLINE bool stays_finite(float x) {
  return magnitude_bits(PackedFormat::to_float(PackedFormat::from_float(x))) < infinity_bits;
}

// The chunk at a column of packed row `r`. It adds its part of the sum of `out` times `grad_out` to `delta`.
INLINE Chunk read_chunk(CONSTANT Arguments& arguments, const THREAD Item& item, int r, int column,
                        THREAD float& delta) {
  const auto row_in = [&](auto tensor) { return item.row_in(arguments, tensor, r); };
  if (column < rotary_column)
    return load_run<chunk_size, head_dim, head_is_aligned>(head_rows(arguments), row_in(head_rows(arguments)), column);
  if (column < value_column) {
    const auto rotary = rotary_rows(arguments);
    return load_run<chunk_size, pe_dim, rotary_is_aligned>(rotary, row_in(rotary), column - rotary_column);
  }
  const int d = column - value_column;
  Chunk chunk =
      load_run<chunk_size, value_dim, value_is_aligned>(value_rows(arguments), row_in(value_rows(arguments)), d);
  if constexpr (has_out) {
    const Chunk out =
        load_run<chunk_size, value_dim, out_is_aligned>(out_rows(arguments), row_in(out_rows(arguments)), d);
    // A row that sees only its sink has an `out` of zeros, and may have any `grad_out`.
    for_each<chunk_size>([&](int i) { delta += out[i] == 0 ? 0 : out[i] * chunk[i]; });
  }
  for_each<chunk_size>([&](int i) {
    if (d + i < value_dim) chunk.elements[i] *= out_scale(arguments, item.sequence, item.head, item.first + r, d + i);
  });
  return chunk;
}

template <class Body>
INLINE void for_each_chunk(Body body) {
  for (int column = thread_index() % row_lanes * chunk_size; column < packed_slabs * slab_columns;
       column += row_lanes * chunk_size)
    body(column);
}

// All lanes of a warp call it together.
INLINE void pack_row(CONSTANT Arguments& arguments, const THREAD Item& item, int r) {
  const auto scalar = [&](auto tensor) { return tensor.load(item.row_in(arguments, tensor, r), 0); };
  const int position = item.first + r;
  const PackedRows packed = owned_rows(arguments, item);
  const float lse = has_lse && item.is_active(r) ? scalar(lse_rows(arguments)) : 0;
  const bool takes_part = item.is_active(r) && !(lse < hiding_score);
  float delta = 0;
  bool is_finite = true;
  for_each_chunk([&](int column) {
    const Chunk chunk = takes_part ? read_chunk(arguments, item, r, column, delta) : Chunk{};
    for_each<chunk_size>([&](int i) { is_finite &= stays_finite(chunk[i]); });
    store_run<PackedFormat>(packed.at(position, column), chunk);
  });
  if constexpr (owns_keys) return;

  const bool is_spoilt = sum_over_row(is_finite ? 0 : 1) != 0;
  if (is_spoilt) for_each_chunk([&](int column) { store_run<PackedFormat>(packed.at(position, column), Chunk{}); });
  delta = sum_over_row(delta);
  if (thread_index() % row_lanes != 0) return;
  GLOBAL Statistics& statistics = statistics_of(arguments, item, item.head)[position];
  statistics.offset = !takes_part ? bits_as_float(infinity_bits)
                      : is_spoilt ? bits_as_float(nan_bits)
                                  : lse * offset_unit;
  statistics.delta = has_grad_lse && takes_part ? delta - scalar(grad_lse_rows(arguments)) : delta;
}

KERNEL(ENTRY_POINT) {
  const Item item(arguments, block_index());
  if (!item.has_active_rows()) return;
  for (int r = thread_index() / row_lanes; r < owned_tile; r += threads / row_lanes) pack_row(arguments, item, r);
}
