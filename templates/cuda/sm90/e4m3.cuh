// `compute = e4m3`: the caches reach the tensor cores as they are stored, so Q and the weights must be e4m3 too.
// Needs: head_dim, OperandFormat, tile_keys, value_dim.

#pragma once

#include "cuda/query_tiles.cuh"
#include "cuda/softmax.cuh"

INLINE u32 pack_e4m3(float a, float b, float c, float d) {
  u32 bits;
  asm("{ .reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, %2, %1; cvt.rn.satfinite.e4m3x2.f32 high, %4, %3; "
      "mov.b32 %0, {low, high}; }"
      : "=r"(bits)
      : "f"(a), "f"(b), "f"(c), "f"(d));
  return bits;
}

// Four lanes round row `row` in place, into its first `head_dim` bytes. Returns the positive scale that makes those the
// row times `factor`.
template <int rows>
INLINE float round_to_e4m3(SharedTile<rows> tile, int row, bool exists, float factor) {
  constexpr int lane_chunks = ceil_div(head_dim, 32);
  constexpr float largest_e4m3 = 448;
  constexpr float least_scale = 0x1p-60f;  // Its products must not be flushed to zero, and meet a score of -inf.
  const SharedRow<rows> elements{tile, row};
  const auto first_of = [](int chunk) { return 32 * chunk + 8 * (lane_index() % 4); };
  Eight values[lane_chunks];
  float largest = 0;
  for_each<lane_chunks>([&](int chunk) {
    using Stored = Chunk<OperandFormat>;
    Stored{exists ? reinterpret_cast<const Stored::Words&>(elements.at(first_of(chunk))) : Stored::Words{}}.dequantise(
        0, values[chunk]);
    for (const float value : values[chunk]) largest = fmaxf(largest, fabsf(value));
  });
  const float scale = fmaxf(warp_max(largest, 4) * fabsf(factor) / largest_e4m3, least_scale);
  const float inverse = factor / scale;
  warp_barrier();
  for_each<lane_chunks, 2>([&](int chunk, int half) {
    const float* four = values[chunk] + 4 * half;
    reinterpret_cast<u32&>(elements.at((first_of(chunk) + 4 * half) / 2)) =
        pack_e4m3(four[0] * inverse, four[1] * inverse, four[2] * inverse, four[3] * inverse);
  });
  return scale;
}

// A lane's word of A has four neighbouring terms, but its scores come in pairs: of 16 keys, lane `t` of a row has 2t,
// 2t + 1, 2t + 8 and 2t + 9. They stay where they are, and `transpose_e4m3` puts the values' keys in that order.
struct E4m3Weights {
  INLINE void assign(WarpMatrix<16, tile_keys>& scores) {
    for_each<tile_keys / 32 * 2, 2>([&](int block, int i) {
      blocks[0][block / 2].quarters[block % 2 * 2 + i] =
          pack_e4m3(scores(i, 4 * block), scores(i, 4 * block + 1), scores(i, 4 * block + 2), scores(i, 4 * block + 3));
    });
  }

  Fragment blocks[1][ceil_div(tile_keys, 32)];
};

// wgmma cannot transpose 8-bit operands. So a warp turns a tile with a row for each key into one with a row for each
// column.
INLINE void transpose_e4m3(SharedTile<tile_keys> by_key, SharedTile<value_dim> by_column) {
  // Half of the lanes take the odd column first, so that the eight rows of a matrix meet each bank once.
  const u32 first_column = lane_index() < 16 ? 0x6420 : 0x7531;
  const u32 own_column = lane_index() % 8 * 2 + (lane_index() / 4 + lane_index() / 8) % 2;
#pragma unroll 1
  for (int key = 0; key < tile_keys; key += 32) {
#pragma unroll 4
    for (int column = 0; column < value_dim; column += 16) {
      const auto [a, b, c, d] = ldmatrix<true>(by_key.chunk(key + lane_index(), column / 16)).quarters;
      asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                       by_column.chunk_at(column + own_column, key / 2 + lane_index() / 16 * 8)),
                   "r"(__byte_perm(a, b, first_column)), "r"(__byte_perm(a, b, first_column ^ 0x1111)),
                   "r"(__byte_perm(c, d, first_column)), "r"(__byte_perm(c, d, first_column ^ 0x1111))
                   : "memory");
    }
  }
}
