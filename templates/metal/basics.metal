// What the generated hooks are written in: the language's arithmetic, and the ways to reach a tensor.
// These files need Metal 3.2.

#include <metal_stdlib>
#ifdef USES_TENSOR_OPS
// For an earlier target, Apple's headers compile cooperative operands to code that is silently wrong.
#if __ENVIRONMENT_OS_VERSION_MIN_REQUIRED__ < 260200
#error "This kernel needs a deployment target of 26.2 or later: pass -mmacosx-version-min=26.2"
#endif
#include <metal_tensor>

#include <MetalPerformancePrimitives/MetalPerformancePrimitives.h>
#endif

// Whatever an app compiles with, a spec's own infinities hold, and its mask rounds as the analysis assumed. The
// skeletons themselves compute with finite floats only.
#pragma METAL fp math_mode(safe)
#pragma METAL fp contract(off)
#pragma clang diagnostic ignored "-Wc++17-extensions"

#define INLINED inline __attribute__((always_inline))
#define UNROLL _Pragma("clang loop unroll(full)")
#define UNROLL_BY_4 _Pragma("clang loop unroll_count(4)")

// By name, so that no addition to the library can collide with a hook.
using metal::fma;
using metal::max;
using metal::mem_flags;
using metal::min;
using metal::simd_all;
using metal::simd_any;
using metal::simd_max;
using metal::simd_min;
using metal::simd_shuffle;
using metal::simd_shuffle_xor;
using metal::simd_sum;
using metal::simdgroup_barrier;
using metal::threadgroup_barrier;
using metal::vec;
namespace fast = metal::fast;
namespace precise = metal::precise;

using i8 = int8_t;
using u8 = uint8_t;
using i16 = int16_t;
using u16 = uint16_t;
using i32 = int32_t;
using u32 = uint32_t;
using i64 = int64_t;
using u64 = uint64_t;

constant constexpr int int_max = 0x7fffffff;
constant constexpr u32 infinity_bits = 0x7f800000;
constant constexpr u32 minus_infinity_bits = 0xff800000;
constant constexpr float log2_e = 1.442695041f;
constant constexpr float ln_2 = 0.693147181f;

constexpr int ceil_div(int x, int step) { return x / step + (x % step != 0); }
constexpr int round_up(int x, int step) { return ceil_div(x, step) * step; }
constexpr int larger(int x, int y) { return x > y ? x : y; }

INLINED int wrapping_add(int x, int y) { return u32(x) + u32(y); }
INLINED int wrapping_sub(int x, int y) { return u32(x) - u32(y); }
INLINED int wrapping_mul(int x, int y) { return u32(x) * u32(y); }

// Flipping a negative dividend's bits before and after an unsigned division rounds it down.
INLINED int floor_div(int x, int y) {
  if (y > 0) return (u32(x ^ (x >> 31)) / u32(y)) ^ (x >> 31);
  if (y == 0) return 0;
  return x > 0 ? ~(u32(x - 1) / (0u - u32(y))) : (0u - u32(x)) / (0u - u32(y));
}

INLINED int floor_mod(int x, int y) { return y == 0 ? 0 : wrapping_sub(x, wrapping_mul(floor_div(x, y), y)); }

INLINED bool is_nan(float x) { return (as_type<u32>(x) & 0x7fffffff) > infinity_bits; }

// Unlike `fmax` and `fmin`, these keep a NaN.
INLINED float at_least(float x, float least) { return x < least ? least : x; }
INLINED float at_most(float x, float most) { return x > most ? most : x; }
// Of a sum of weights. A NaN counts, and so reaches the output.
INLINED bool has_weight(float sum) { return sum != 0; }

INLINED int saturated_int(float x) {
  return is_nan(x) ? 0 : x >= 2147483648.0f ? int(int_max) : int(precise::fmax(x, -2147483648.0f));
}

// Metal's is a quotient of exponentials, which is NaN once they overflow.
INLINED float fast_tanh(float x) { return fast::tanh(at_most(at_least(x, -10.0f), 10.0f)); }

// The formats. `load` decodes element `d` of a row whose stored elements lie `step` apart. `load_quad` decodes four of
// a contiguous, aligned row, from a multiple of four.

template <class Code>
struct Elementwise {
  using Stored = typename Code::Stored;
  static INLINED float load(const device Stored* row, i64 step, int d) { return Code::decode(row[d * step]); }
  static INLINED float4 load_quad(const device Stored* row, int d) {
    const vec<Stored, 4> quad = *reinterpret_cast<const device vec<Stored, 4>*>(row + d);
    return float4(Code::decode(quad[0]), Code::decode(quad[1]), Code::decode(quad[2]), Code::decode(quad[3]));
  }
};

template <class T>
struct NativeCode {
  using Stored = T;
  static INLINED float decode(T x) { return float(x); }
};

// Placed one bit lower in a half, whose bias is greater by 8, it reads as 1/256 of its value. The copy of the sign in
// the exponent is cleared, but for the code of NaN, whose carry sets it.
struct E4M3Code {
  using Stored = i8;
  static INLINED float decode(i8 bits) {
    const int shifted = bits * 128;
    return float(as_type<half>(u16(shifted ^ ((shifted + 0x80) & 0x4000)))) * 256;
  }
};

struct E5M2Code {
  using Stored = u8;
  static INLINED float decode(u8 bits) { return float(as_type<half>(u16(bits << 8))); }
};

// ggml's blocks of 32 values: a half for their scale, and then `bits` for each.
template <int bits>
struct Blocks {
  using Stored = u8;
  static INLINED float load(const device u8* row, i64 step, int d) {
    const device u8* block = row + d / 32 * (2 + 4 * bits) * step;
    const int byte = block[(2 + d % (4 * bits)) * step];
    const float scale = float(as_type<half>(u16(block[0] | block[step] << 8)));
    return scale * (bits == 8 ? int(i8(byte)) : (byte >> d / 16 % 2 * 4 & 15) - 8);
  }
  static INLINED float4 load_quad(const device u8* row, int d) {
    return float4(load(row, 1, d), load(row, 1, d + 1), load(row, 1, d + 2), load(row, 1, d + 3));
  }
};

using F32 = Elementwise<NativeCode<float>>;
using F16 = Elementwise<NativeCode<half>>;
using BF16 = Elementwise<NativeCode<bfloat>>;
using I8 = Elementwise<NativeCode<i8>>;
using E4M3 = Elementwise<E4M3Code>;
using E5M2 = Elementwise<E5M2Code>;
using Q8_0 = Blocks<8>;
using Q4_0 = Blocks<4>;

// One of q, k, v, out and their like. Strides count stored elements.
template <class Format, bool aligned>
struct Rows {
  using Stored = typename Format::Stored;

  INLINED device Stored* row(int outer, int token, int head) const thread {
    return base + (outer * outer_stride + token * token_stride + head * head_stride);
  }
  INLINED float load(const device Stored* from, int d) const thread { return Format::load(from, element_stride, d); }

  // From a multiple of four that is below the row's `size`. Elements beyond it are zero.
  template <int size>
  INLINED float4 load_quad(const device Stored* from, int d) const thread {
    if constexpr (aligned && size % 4 == 0) return Format::load_quad(from, d);
    float4 quad = 0;
    UNROLL for (int i = 0; i < 4; ++i) {
      if (d + i < size) quad[i] = load(from, d + i);
    }
    return quad;
  }

  device Stored* base;
  i64 outer_stride, token_stride, head_stride, element_stride;
};

// Reading the tensors that expressions name.

INLINED i64 clamped(int index, i64 extent) { return max(min(index, int(extent) - 1), 0); }

INLINED bool read_bool(const device u8* data, i64 offset) { return data[offset] != 0; }

template <class Stored>
INLINED int read_int(const device u8* data, i64 offset) {
  const Stored value = reinterpret_cast<const device Stored*>(data)[offset];
  if (value > 0 && u64(value) > u64(int_max)) return int_max;
  return value < 0 && i64(value) < -i64(int_max) ? -int_max - 1 : int(value);
}

template <class Format>
INLINED float read_float(const device u8* data, i64 offset) {
  return Format::load(reinterpret_cast<const device typename Format::Stored*>(data) + offset, 0, 0);
}

// Every argument takes one 64-bit word.
template <class T>
struct Param {
  T value;
  int padding;
};

struct SummaryAxis {
  i64 stride, cell_extent, cells;
};

template <int rank>
struct SummaryAxes {
  SummaryAxis axis[rank];
};

enum class TileClass { empty, partial, full };

// Where a thread is in the launch. Apple's SIMD-groups have 32 lanes.
struct Position {
  INLINED int thread_index() const thread { return 32 * simd + lane; }

  int threadgroup_index;
  int simd;
  int lane;
};

// Defines the entry point `name`, whose body has `arguments` and `POSITION`.
#define KERNEL(name)                                                                                        \
  [[kernel, max_total_threads_per_threadgroup(threads)]] void name(                                         \
      constant Arguments& arguments [[buffer(0)]], uint threadgroup_index [[threadgroup_position_in_grid]], \
      ushort simd_index [[simdgroup_index_in_threadgroup]], ushort lane_index [[thread_index_in_simdgroup]])
#define POSITION (Position{int(threadgroup_index), simd_index, lane_index})
