// Eight elements of a row, from the load that fetches them to operands. Nothing waits for a load before `dequantise`.
// Needs: OperandFormat.

#pragma once

#include "gpu/formats.h"
#include "hip/matrix_unit.h"

using Eight = Array<float, 8>;

template <class Element>
INLINE Chunk to_operands(Element element) {
  Chunk chunk;
  for_each<4>([&](int i) { chunk[i] = OperandFormat::pack(element(2 * i), element(2 * i + 1)); });
  return chunk;
}

// The first `count` of eight elements that lie `step` apart, and then zeros. Global loads need no alignment. They are
// held as words, since the compiler would unpack narrower elements at once.
template <class Stored>
INLINE auto load_eight(const Stored* from, i64 step, int count = 8) {
  vec<u32, 2 * sizeof(Stored)> words = 0;
  if (step == 1 && count >= 8) {
    __builtin_memcpy(&words, from, sizeof words);
    return words;
  }
  // Unrolled, this would keep a multiple of the step in registers for every element.
#pragma unroll 1
  for (int i = min(count, 8) - 1; i >= 0; --i) {
    vec<Stored, 8> elements = bit_cast<vec<Stored, 8>>(words).s70123456;
    elements[0] = from[i * step];
    words = bit_cast<decltype(words)>(elements);
  }
  return words;
}

// Until it is fetched, it holds zeros. `d` is a multiple of eight, and below the row's `dim`.
template <class Format>
struct StoredChunk {
  using Stored = typename Format::Stored;

  template <int dim>
  INLINE void fetch(const Stored* row, i64 step, int d) {
    words = load_eight(row + d * step, step, dim % 8 == 0 ? 8 : dim - d);
  }

  INLINE float dequantise(int /*d*/, int i) const { return Format::to_float(bit_cast<vec<Stored, 8>>(words)[i]); }

  vec<u32, 2 * sizeof(Stored)> words = 0;
};

template <int bits>
struct StoredChunk<Blocks<bits>> {
  template <int dim>
  INLINE void fetch(const u8* row, i64 step, u32 d) {
    const u8* block = row + d / 32 * (2 + 4 * bits) * step;
    if (step == 1) {
      __builtin_memcpy(&scale, block, sizeof scale);
    } else {
      scale = block[0] | block[step] << 8;
    }
    words = load_eight(block + (2 + d % (4 * bits)) * step, step);
  }

  INLINE float dequantise(u32 d, int i) const {
    const u32 codes = bits == 8 ? words[i / 4] ^ 0x80808080 : words[i / 4] >> d / 16 % 2 * 4 & 0x0f0f0f0f;
    const float step = f16_bits_to_float(scale);
    return fma(float(codes >> i % 4 * 8 & 0xff), step, step * -(1 << (bits - 1)));
  }

  vec<u32, 2> words = 0;
  u16 scale = 0;
};

template <class Format>
INLINE Chunk to_operands(const StoredChunk<Format>& stored, int d) {
  if constexpr (__is_same(Format, OperandFormat)) {
    return stored.words;
  } else {
    return to_operands([&](int i) { return stored.dequantise(d, i); });
  }
}
