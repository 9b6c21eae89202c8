// What the generated hooks are written in: the language's arithmetic, and the ways to reach a tensor.
// NVRTC compiles these files without any header.

#define DEVICE __device__ __forceinline__

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;

constexpr u32 all_lanes = 0xffffffff;
constexpr int int_max = 0x7fffffff;
constexpr float lowest_float = -3.402823466e38f;
constexpr float log2_e = 1.442695041f;
constexpr float ln_2 = 0.693147181f;

DEVICE float minus_infinity() { return __int_as_float(0xff800000); }
// Of a sum of weights. A NaN counts, and so reaches the output.
DEVICE bool has_weight(float sum) { return sum != 0; }
DEVICE int lane_index() { return threadIdx.x % 32; }
DEVICE int warp_index() { return threadIdx.x / 32; }
// A grid too long for one dimension continues in the second, and may then have spare blocks.
DEVICE i64 block_index() { return i64(blockIdx.y) * gridDim.x + blockIdx.x; }

// From sm_90 a step may start while the one before it runs, once all blocks of that one have admitted it.
DEVICE void admit_later_step() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// Returns when the step before this one has ended, and its writes are visible.
DEVICE void await_earlier_step() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

__host__ __device__ constexpr int ceil_div(int x, int step) { return x / step + (x % step != 0); }
__host__ __device__ constexpr int smaller(int x, int y) { return x < y ? x : y; }

template <int outer, int inner, class Body>
DEVICE void for_each(Body body) {
#pragma unroll
  for (int i = 0; i < outer * inner; ++i) body(i / inner, i % inner);
}

DEVICE int wrapping_add(int x, int y) { return u32(x) + u32(y); }
DEVICE int wrapping_sub(int x, int y) { return u32(x) - u32(y); }
DEVICE int wrapping_mul(int x, int y) { return u32(x) * u32(y); }

// Flipping a negative dividend's bits before and after an unsigned division rounds it down.
DEVICE int floor_div(int x, int y) {
  if (y > 0) return (u32(x ^ (x >> 31)) / u32(y)) ^ (x >> 31);
  if (y == 0) return 0;
  return x > 0 ? ~(u32(x - 1) / (0u - u32(y))) : (0u - u32(x)) / (0u - u32(y));
}

DEVICE int floor_mod(int x, int y) { return y == 0 ? 0 : wrapping_sub(x, wrapping_mul(floor_div(x, y), y)); }

// Inlined for every score of a tile, their rare paths would take longer to compile than all the rest.
__device__ __noinline__ float outlined_sin(float x) { return sinf(x); }
__device__ __noinline__ float outlined_cos(float x) { return cosf(x); }
__device__ __noinline__ float outlined_pow(float x, float y) { return powf(x, y); }

DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

DEVICE float fast_tanh(float x) {
#if __CUDA_ARCH__ >= 750
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return tanhf(x);
#endif
}

// The formats. Each decodes element `d` of a row whose stored elements lie `step` apart.

struct F32 {
  using Stored = float;
  static DEVICE float load(const Stored* row, i64 step, int d) { return row[d * step]; }
  static DEVICE Stored encode(float x) { return x; }
};

struct F16 {
  using Stored = u16;
  static DEVICE float decode(u16 bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
  }
  static DEVICE float load(const Stored* row, i64 step, int d) { return decode(row[d * step]); }
  static DEVICE Stored encode(float x) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
  }
  static DEVICE u32 encode_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
    u32 bits;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
#else
    return encode(low) | u32(encode(high)) << 16;
#endif
  }
};

struct BF16 {
  using Stored = u16;
  static DEVICE float load(const Stored* row, i64 step, int d) { return __uint_as_float(u32(row[d * step]) << 16); }
  static DEVICE Stored encode(float x) { return encode_pair(x, 0); }
  static DEVICE u32 encode_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
    u32 bits;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
#else
    const auto round = [](float x) {
      return x == x ? (__float_as_uint(x) + 0x7fff + (__float_as_uint(x) >> 16 & 1)) >> 16 : 0x7fc0;
    };
    return round(low) | round(high) << 16;
#endif
  }
};

// The instructions that convert e4m3 reached sm_89 one release after sm_90.
#define CONVERTS_E4M3 (__CUDA_ARCH__ >= (__CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ == 0 ? 900 : 890))

struct E4M3 {
  using Stored = i8;
  // Placed one bit lower in an f16, whose bias is greater by 8, it reads as 1/256 of its value. The copy of the sign in
  // the exponent is cleared, but for the code of NaN, whose carry sets it.
  static DEVICE float load(const Stored* row, i64 step, int d) {
    const int shifted = row[d * step] * 128;
    return F16::decode(shifted ^ ((shifted + 0x80) & 0x4000)) * 256;
  }
#if CONVERTS_E4M3
  static DEVICE float2 decode_pair(u16 bits) {
    u32 halves;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(bits));
    return {F16::decode(halves), F16::decode(halves >> 16)};
  }
  static DEVICE u16 encode_pair(float low, float high) {
    u16 bits;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(bits) : "f"(high), "f"(low));
    return bits;
  }
#endif
};

struct E5M2 {
  using Stored = u8;
  static DEVICE float load(const Stored* row, i64 step, int d) { return F16::decode(row[d * step] << 8); }
};

struct I8 {
  using Stored = i8;
  static DEVICE float load(const Stored* row, i64 step, int d) { return row[d * step]; }
};

// ggml's blocks of 32 values: an f16 scale, and then `bits` for each.
template <int bits>
struct Blocks {
  using Stored = u8;
  static DEVICE float load(const Stored* row, i64 step, int d) {
    const u8* block = row + d / 32 * (2 + 4 * bits) * step;
    const int byte = block[(2 + d % (4 * bits)) * step];
    return F16::decode(block[0] | block[step] << 8) * (bits == 8 ? i8(byte) : (byte >> d / 16 % 2 * 4 & 15) - 8);
  }
};
using Q8_0 = Blocks<8>;
using Q4_0 = Blocks<4>;

// One of q, k, v, out and their like. Strides count stored elements.
template <class Format>
struct Rows {
  using Stored = typename Format::Stored;

  // Unsigned, which shortens the products. No row at a negative index is ever read.
  DEVICE Stored* row(u32 outer, u32 token, u32 head) const {
    return base + outer * outer_stride + token * token_stride + head * head_stride;
  }
  DEVICE float load(const Stored* row, int d) const { return Format::load(row, element_stride, d); }

  Stored* base;
  i64 outer_stride, token_stride, head_stride, element_stride;
};

// Reading the tensors that expressions name.

DEVICE i64 clamped(int index, i64 extent) { return u32(max(min(index, int(extent) - 1), 0)); }

DEVICE bool read_bool(const void* data, i64 offset) { return __ldg(static_cast<const u8*>(data) + offset) != 0; }

template <class Stored>
DEVICE int read_int(const void* data, i64 offset) {
  const Stored value = __ldg(static_cast<const Stored*>(data) + offset);
  if constexpr (Stored(-1) > 0) return min(u64(value), u64(int_max));
  return max(min(i64(value), i64(int_max)), -i64(int_max) - 1);
}

// Not `__ldg`, which is opaque to the compiler: it must see that the elements of a group read the same scale.
template <class Format>
DEVICE float read_float(const void* data, i64 offset) {
  return Format::load(static_cast<const typename Format::Stored*>(data) + offset, 0, 0);
}

// Every argument takes one 64-bit word.
template <class T>
struct alignas(8) Param {
  T value;
};

// Opaque: the driver encodes it.
struct alignas(64) TensorMap {
  u64 words[16];
};

template <int rank>
struct SummaryAxes {
  struct {
    i64 stride, cell_extent, cells;
  } axis[rank];
};

enum class TileClass { empty, partial, full };

template <class T, class Combine>
DEVICE T reduce_lanes(T value, int lanes, Combine combine) {
#pragma unroll
  for (int distance = 1; distance < lanes; distance *= 2)
    value = combine(value, __shfl_xor_sync(all_lanes, value, distance));
  return value;
}

// Over each aligned group of `lanes`.
DEVICE float max_of_lanes(float x, int lanes) {
  return reduce_lanes(x, lanes, [](float a, float b) { return fmaxf(a, b); });
}
DEVICE float sum_of_lanes(float x, int lanes) {
  return reduce_lanes(x, lanes, [](float a, float b) { return a + b; });
}
