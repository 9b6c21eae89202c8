// Stored formats, and the ways to reach a tensor. The platform has `F16` and `BF16`.

#pragma once

#include "gpu/basics.h"

struct F32 {
  using Stored = float;
  static INLINE float to_float(float x) { return x; }
  static INLINE float from_float(float x) { return x; }
};

struct E4M3 {
  using Stored = i8;
  // Placed one bit lower in an f16, whose bias is greater by 8, it reads as 1/256 of its value. The copy of the sign in
  // the exponent is cleared, but for the code of NaN, whose carry sets it.
  static INLINE float to_float(i8 bits) {
    const int shifted = bits * 128;
    return f16_bits_to_float(shifted ^ ((shifted + 0x80) & 0x4000)) * 256;
  }
};

struct E5M2 {
  using Stored = u8;
  static INLINE float to_float(u8 bits) { return f16_bits_to_float(bits << 8); }
};

struct I8 {
  using Stored = i8;
  static INLINE float to_float(i8 x) { return x; }
};

// ggml's blocks of 32 values: an f16 scale, and then `bits` for each.
template <int bits>
struct Blocks {
  using Stored = u8;
};
using Q8_0 = Blocks<8>;
using Q4_0 = Blocks<4>;

// Element `d` of a row whose stored elements lie `step` apart.
template <class Format>
INLINE float dequantise(Format, const GLOBAL typename Format::Stored* row, i64 step, int d) {
  return Format::to_float(row[d * step]);
}

template <int bits>
INLINE float dequantise(Blocks<bits>, const GLOBAL u8* row, i64 step, int d) {
  const GLOBAL u8* block = row + d / 32 * (2 + 4 * bits) * step;
  const int byte = block[(2 + d % (4 * bits)) * step];
  const float scale = f16_bits_to_float(block[0] | block[step] << 8);
  return scale * (bits == 8 ? int(i8(byte)) : (byte >> d / 16 % 2 * 4 & 15) - 8);
}

// One of q, k, v, out and their like. Strides count stored elements.
template <class Format>
struct Rows {
  using Stored = typename Format::Stored;

  // Unsigned, which shortens the products. No row at a negative index is ever read.
  INLINE GLOBAL Stored* row(u32 outer, u32 token, u32 head) const THREAD {
    return base + outer * outer_stride + token * token_stride + head * head_stride;
  }
  INLINE float load(const GLOBAL Stored* from, int d) const THREAD {
    return dequantise(Format(), from, element_stride, d);
  }
  INLINE void store(GLOBAL Stored* to, int d, float x) const THREAD { to[d * element_stride] = Format::from_float(x); }
  // For a tensor of 32-bit elements. An infinity written so is safe from fast math.
  INLINE void store_bits(GLOBAL Stored* to, int d, u32 bits) const THREAD {
    reinterpret_cast<GLOBAL u32*>(to)[d * element_stride] = bits;
  }

  GLOBAL Stored* base;
  i64 outer_stride, token_stride, head_stride, element_stride;
};

// Reading the tensors that expressions name.

INLINE i64 clamped(int index, i64 extent) { return u32(max(min(index, int(extent) - 1), 0)); }

INLINE bool read_bool(const GLOBAL u8* data, i64 offset) { return load_read_only(data + offset) != 0; }

template <class Stored>
INLINE int read_int(const GLOBAL u8* data, i64 offset) {
  const Stored value = load_read_only(reinterpret_cast<const GLOBAL Stored*>(data) + offset);
  if constexpr (Stored(-1) > 0) return int(min(u64(value), u64(int_max)));
  return int(max(min(i64(value), i64(int_max)), -i64(int_max) - 1));
}

// `load_read_only` is opaque to the compiler, which must see that the elements of a group read the same scale.
template <class Format>
INLINE float read_float(const GLOBAL u8* data, i64 offset) {
  return Format::to_float(reinterpret_cast<const GLOBAL typename Format::Stored*>(data)[offset]);
}

template <class Format>
INLINE void write_float(GLOBAL u8* data, i64 offset, float x) {
  reinterpret_cast<GLOBAL typename Format::Stored*>(data)[offset] = Format::from_float(x);
}
