// The language's arithmetic, which the generated hooks are written in.
//
// The skeletons of this folder serve every platform that has a platform.h, so they keep to Metal's subset of C++14:
// every pointer, reference and `this` has an address space, and no class derives from another.

#pragma once

#include "platform.h"

CONSTEXPR int int_max = 0x7fffffff;
CONSTEXPR u32 sign_bit = 0x80000000;
CONSTEXPR u32 infinity_bits = 0x7f800000;
CONSTEXPR u32 minus_infinity_bits = 0xff800000;
CONSTEXPR u32 nan_bits = 0x7fc00000;
CONSTEXPR float log2_e = 1.442695041f;
CONSTEXPR float ln_2 = 0.693147181f;

constexpr int ceil_div(int x, int step) { return x / step + (x % step != 0); }
constexpr int round_up(int x, int step) { return ceil_div(x, step) * step; }
constexpr int smaller(int x, int y) { return x < y ? x : y; }
constexpr int larger(int x, int y) { return x > y ? x : y; }

// Unrolled loops.
template <int count, class Body>
INLINE void for_each(Body body) {
#pragma unroll
  for (int i = 0; i < count; ++i) body(i);
}

template <int outer, int inner, class Body>
INLINE void for_each(Body body) {
  for_each<outer * inner>([&](int i) { body(i / inner, i % inner); });
}

INLINE int wrapping_add(int x, int y) { return u32(x) + u32(y); }
INLINE int wrapping_sub(int x, int y) { return u32(x) - u32(y); }
INLINE int wrapping_mul(int x, int y) { return u32(x) * u32(y); }

// Flipping a negative dividend's bits before and after an unsigned division rounds it down.
INLINE int floor_div(int x, int y) {
  if (y > 0) return (u32(x ^ (x >> 31)) / u32(y)) ^ (x >> 31);
  if (y == 0) return 0;
  return x > 0 ? ~(u32(x - 1) / (0u - u32(y))) : (0u - u32(x)) / (0u - u32(y));
}

INLINE int floor_mod(int x, int y) { return y == 0 ? 0 : wrapping_sub(x, wrapping_mul(floor_div(x, y), y)); }

INLINE u32 magnitude_bits(float x) { return float_as_bits(x) & ~sign_bit; }
INLINE bool is_nan(float x) { return magnitude_bits(x) > infinity_bits; }
// Unlike `max`, it keeps a NaN.
INLINE float at_least(float x, float least) { return x < least ? least : x; }
// Of a sum of weights. A NaN counts, and so reaches the output.
INLINE bool has_weight(float sum) { return sum != 0; }

// Every argument takes one 64-bit word.
template <class T>
struct Param {
  T value;
  int padding;
};

template <class T, int size>
struct Array {
  INLINE T operator[](int i) const THREAD { return elements[i]; }

  T elements[size];
};
