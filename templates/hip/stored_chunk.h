// Eight elements of a row, from the load that fetches them to operands. Nothing waits for a load before `dequantise`.
// Needs: head_dim, OperandFormat, pe_dim, value_dim.

#pragma once

#include "gpu/formats.h"
#include "hip/matrix_unit.h"

// What is loaded in the place of a row that does not exist. At a branch, the compiler may wait for every load.
alignas(16) __attribute__((device)) float no_row[round_up(larger(larger(head_dim, pe_dim), value_dim), 8)];

// The first `count` of the `size` stored elements from `first`, and then zeros. Global loads need no alignment. They
// are held as words, since the compiler would unpack narrower elements at once.
template <int size, class Stored>
INLINE auto load_words(const Stored* row, i64 step, u32 first, bool exists, int count = size) {
  vec<u32, size * sizeof(Stored) / 4> words = 0;
  if (step == 1 && count >= size) {
    __builtin_memcpy(&words, (exists ? row : reinterpret_cast<const Stored*>(no_row)) + first, sizeof words);
    return words;
  }
  // Unrolled, this would keep a multiple of the step in registers for every element.
#pragma unroll 1
  for (int i = exists ? min(count, size) - 1 : -1; i >= 0; --i) {
    const auto later = bit_cast<vec<Stored, size>>(words);
    vec<Stored, size> elements = row[(first + i) * step];
    for_each<size - 1>([&](int j) { elements[j + 1] = later[j]; });
    words = bit_cast<decltype(words)>(elements);
  }
  return words;
}

// Calls `fetch` with the step between a row's elements, so that all its loads share one branch on that.
template <class Format, class Fetch>
INLINE void with_step(Rows<Format> tensor, Fetch fetch) {
  tensor.element_stride == 1 ? fetch(1) : fetch(tensor.element_stride);
}

// For `pack_quickly`.
INLINE float without_payload(float x) { return is_nan(x) ? bits_as_float(nan_bits) : x; }

// `d` is a multiple of eight. A row that does not exist has zeros, and so has any beyond its `dim`.
template <class Format>
struct StoredChunk {
  using Stored = typename Format::Stored;

  template <int dim>
  INLINE void fetch(const Stored* row, i64 step, u32 d, bool exists) {
    words = load_words<8>(row, step, d < dim ? d : 0, exists & (d < dim), dim % 8 == 0 ? 8 : dim - d);
  }

  INLINE float dequantise(int /*d*/, int i) const { return Format::to_float(bit_cast<vec<Stored, 8>>(words)[i]); }

  vec<u32, 2 * sizeof(Stored)> words;
};

template <int bits>
struct StoredChunk<Blocks<bits>> {
  template <int dim>
  INLINE void fetch(const u8* row, i64 step, u32 d, bool exists) {
    const u32 block = d < dim ? d / 32 * (2 + 4 * bits) : 0;
    head = load_words<4>(row, step, block, exists & (d < dim))[0];
    words = load_words<8>(row, step, block + 2 + d % (4 * bits), exists & (d < dim));
  }

  INLINE float dequantise(u32 d, int i) const {
    const u32 codes = bits == 8 ? words[i / 4] ^ 0x80808080 : words[i / 4] >> d / 16 % 2 * 4 & 0x0f0f0f0f;
    const float scale = without_payload(f16_bits_to_float(head));
    return fma(float(codes >> i % 4 * 8 & 0xff), scale, scale * -(1 << (bits - 1)));
  }

  vec<u32, 2> words;
  u32 head;  // Of the block, which starts with its scale.
};

template <bool has_scale, class Format, class Scale>
INLINE Chunk to_operands(const StoredChunk<Format>& stored, int d, Scale scale) {
  if constexpr (!has_scale && __is_same(Format, OperandFormat)) {
    return stored.words;
  } else {
    return pack_chunk<sizeof(typename Format::Stored) == 1>(
        [&](int i) { return stored.dequantise(d, i) * (has_scale ? without_payload(scale(i)) : 1); });
  }
}
