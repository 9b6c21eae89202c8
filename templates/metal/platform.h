// What the skeletons of gpu/ need of Metal 3.2. A block is a threadgroup, and a warp a SIMD-group.

#pragma once

#include <metal_stdlib>

// Whatever an app compiles with, a spec's own infinities hold, and its mask rounds as the analysis assumed. The online
// softmax itself computes with finite floats only.
#pragma METAL fp math_mode(safe)
#pragma METAL fp contract(off)
#pragma clang diagnostic ignored "-Wc++17-extensions"

#define INLINE inline __attribute__((always_inline))

// Address spaces.
#define GLOBAL device
#define SHARED threadgroup
#define THREAD thread
#define CONSTANT constant
#define CONSTEXPR constant constexpr  // Outside a function.

// These expand within a kernel's source, which has `Arguments` and `threads`.
#define KERNEL(name) \
  [[kernel, max_total_threads_per_threadgroup(threads)]] void name(constant Arguments& arguments [[buffer(0)]])
#define SHARED_VARIABLE threadgroup
#define DYNAMIC_SHARED(Type, name) threadgroup Type name

using i8 = int8_t;
using u8 = uint8_t;
using i16 = int16_t;
using u16 = uint16_t;
using i32 = int32_t;
using u32 = uint32_t;
using i64 = int64_t;
using u64 = uint64_t;

// A thread's position.

constant constexpr int warp_size = 32;

uint threadgroup_position [[threadgroup_position_in_grid]];
uint simdgroup_position [[simdgroup_index_in_threadgroup]];
uint lane_position [[thread_index_in_simdgroup]];

INLINE int lane_index() { return lane_position; }
INLINE int warp_index() { return simdgroup_position; }
INLINE int thread_index() { return warp_size * warp_index() + lane_index(); }
INLINE i64 block_index() { return threadgroup_position; }

// Barriers. As macros, they keep the line of each call for a debugger.

#define block_barrier() metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup)
// This one orders accesses to device memory too.
#define memory_barrier() metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup | metal::mem_flags::mem_device)
#define warp_barrier() metal::simdgroup_barrier(metal::mem_flags::mem_threadgroup)

// A serial encoder starts no step before the last has ended.
INLINE void pdl_launch_dependents() {}
INLINE void pdl_wait() {}

// Shuffles, votes and reductions. All lanes of a warp call them together.

using LaneMask = u32;

INLINE LaneMask ballot(bool condition) { return u32(metal::simd_vote::vote_t(metal::simd_ballot(condition))); }
INLINE int lowest_lane(LaneMask lanes) { return metal::ctz(lanes); }
INLINE int count_lanes(LaneMask lanes) { return metal::popcount(lanes); }

#define warp_any metal::simd_any
#define warp_all metal::simd_all
#define warp_sum metal::simd_sum
#define warp_min metal::simd_min
#define warp_max metal::simd_max
#define shuffle(value, lane) metal::simd_shuffle(value, ushort(lane))
#define shuffle_xor(value, distance) metal::simd_shuffle_xor(value, ushort(distance))

// SIMD-group functions take no 64-bit integers.
INLINE i64 warp_exclusive_sum(i64 value) {
  return i64(metal::simd_prefix_exclusive_sum(u32(value & 0xffffff))) +
         (i64(metal::simd_prefix_exclusive_sum(u32(value >> 24))) << 24);
}

// Arithmetic. It is taken by name, so that no addition to the library can collide with a hook. Outside `precise` and
// `fast`, a function would follow the options that an app compiles with.

using metal::fma;
using metal::max;
using metal::min;
using metal::vec;
namespace fast = metal::fast;
namespace precise = metal::precise;

INLINE u32 float_as_bits(float x) { return as_type<u32>(x); }
INLINE float bits_as_float(u32 bits) { return as_type<float>(bits); }

INLINE int saturated_int(float x) {
  if ((as_type<u32>(x) & 0x7fffffff) > 0x7f800000) return 0;
  return x >= 2147483648.0f ? 0x7fffffff : int(precise::fmax(x, -2147483648.0f));
}

INLINE float rounded_add(float x, float y) { return x + y; }
INLINE float rounded_sub(float x, float y) { return x - y; }
INLINE float rounded_mul(float x, float y) { return x * y; }

// Metal's is a quotient of exponentials, which is NaN once they overflow.
INLINE float fast_tanh(float x) { return fast::tanh(x < -10.0f ? -10.0f : x > 10.0f ? 10.0f : x); }
INLINE float2 cos_and_sin(float angle) { return float2(precise::cos(angle), precise::sin(angle)); }

// The ends of the scores' range, in units of log2: see gpu/attention/online_softmax.h. Both are finite, and below the
// exponent of -1e38. They are so far apart that a hidden key always weighs nothing.

constant constexpr float initial_row_max = -1.5e38f;

INLINE float lowest_score() { return -2e38f; }
// So that its exponent is no lower than that. A NaN stays.
INLINE float bounded_logit(float logit) { return logit < -1.386e38f ? -1.386e38f : logit; }

// Loads and conversions.

template <class T>
constexpr int widest_vector() {
  return 4;
}

template <class T>
INLINE T load_read_only(const device T* address) {
  return *address;
}

INLINE void add_to(device float* sum, float x) { *sum += x; }

INLINE float f16_bits_to_float(u16 bits) { return float(as_type<half>(bits)); }
INLINE u16 float_to_f16_bits(float x) { return as_type<u16>(half(x)); }

template <class T>
struct NativeFormat {
  using Stored = T;
  static INLINE float to_float(T x) { return float(x); }
  static INLINE T from_float(float x) { return T(x); }
};
using F16 = NativeFormat<half>;
using BF16 = NativeFormat<bfloat>;
