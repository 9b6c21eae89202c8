// Products on WMMA or MFMA. generator/hip/architectures.h gives the lanes' layout, and only this file knows it.
//
// A warp's lanes form groups of 16. A product sums along a `span`, of which group `g` holds the chunk of eight elements
// from `8 * g`, so that a lane always moves 16 bytes. The order of a sum's terms is free, as long as A and B share it.
// Needs: MATRIX_PRODUCT, operand_elements, OperandFormat, sum_element_stride, sum_group_stride.

#pragma once

#include "gpu/basics.h"

constexpr int lane_groups = warp_size / 16;
constexpr int span = 8 * lane_groups;
constexpr int span_blocks = span / 16;
constexpr int lane_sums = 16 / lane_groups;
// On gfx11, a lane needs the other group's chunk as well as its own.
constexpr int fragment_chunks = ceil_div(operand_elements, 8);

using Chunk = vec<u32, 4>;
using Sums = vec<float, lane_sums>;  // A lane's part of a column of a 16 x 16 block.

INLINE u32 lane_group() { return u32(lane_index()) / 16; }
// The lane's row of A, and its column of B and of the sums.
INLINE u32 lane_line() { return u32(lane_index()) % 16; }
// `lane_index` for a prologue or epilogue: nothing that follows from it holds a register during the main loop.
INLINE u32 pinned_lane() { return pinned(thread_index()) % u32(warp_size); }
INLINE u32 row_of_sum(u32 group, u32 element) { return group * sum_group_stride + element * sum_element_stride; }

template <bool quickly, class Element>
INLINE Chunk pack_chunk(Element element) {
  constexpr auto pack = quickly ? OperandFormat::pack_quickly : OperandFormat::pack;
  Chunk chunk;
  for_each<4>([&](int i) { chunk[i] = pack(element(2 * i), element(2 * i + 1)); });
  return chunk;
}

// A lane's part of 16 rows of A, or 16 columns of B, along one span.
struct Fragment {
  // From a span whose chunks lie `step` apart.
  static INLINE Fragment read(const Chunk* first, int step = 1) {
    if constexpr (fragment_chunks == 1) return {{first[lane_group() * step]}};
    Fragment fragment;
    for_each<fragment_chunks>([&](int i) { fragment.chunks[i] = first[i * step]; });
    return fragment;
  }

  // From each lane's own chunk. All lanes call it together.
  static INLINE Fragment share(Chunk own) {
    if constexpr (fragment_chunks == 1) return {{own}};
    Fragment fragment;
    for_each<4>([&](int word) {
      const u32 other = shuffle_xor(own[word], 16);
      for_each<fragment_chunks>([&](int i) { fragment.chunks[i][word] = lane_group() == i ? own[word] : other; });
    });
    return fragment;
  }

  Chunk chunks[fragment_chunks];
};

INLINE void add_product(Sums& sums, const Fragment& a, const Fragment& b) {
  using Operands = Array<vec<OperandFormat::Operand, operand_elements>, span_blocks>;
  for_each<span_blocks>(
      [&](int i) { sums = MATRIX_PRODUCT(bit_cast<Operands>(a)[i], bit_cast<Operands>(b)[i], sums); });
}

// Calls `multiply(i, read(i))` for each `i` in turn. The reads run ahead, which hides shared memory's latency: left to
// itself, the compiler saves registers and waits for each.
template <int count, class Read, class Multiply>
INLINE void for_each_fragment(Read read, Multiply multiply) {
  constexpr int ahead = 2;
  constexpr int only_arithmetic_crosses = 0x406;
  Fragment fragments[count];
  for_each<count + ahead>([&](int i) {
    if (i < count) fragments[i] = read(i);
    __builtin_amdgcn_sched_barrier(only_arithmetic_crosses);
    if (i >= ahead) multiply(i - ahead, fragments[i - ahead]);
  });
}
