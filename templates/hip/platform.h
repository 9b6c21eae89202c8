// What the skeletons of gpu/ need of HIP. A warp is a wave, and shared memory the LDS. They compile without any header,
// HIP's own included: see docs/hip.md.

#pragma once

// The skeletons say `fma` where they want one.
#pragma clang fp contract(off)

#define INLINE __attribute__((device, always_inline)) inline

// Address spaces.
#define GLOBAL
#define SHARED
#define THREAD
#define CONSTANT const __attribute__((address_space(4)))
#define CONSTEXPR constexpr

// These expand within a kernel's source, which has `Arguments`, `threads` and `shared_bytes`. With room for two warps
// on a SIMD, the compiler keeps MFMA's sums in ordinary registers.
#define KERNEL(name)                                                                                                   \
  INLINE void run_block(CONSTANT Arguments&);                                                                          \
  extern "C" __attribute__((global, amdgpu_flat_work_group_size(threads, threads), amdgpu_waves_per_eu(2))) void name( \
      i64 first_block, Arguments) {                                                                                    \
    run_block(*reinterpret_cast<CONSTANT Arguments*>(parameters() + 1));                                               \
  }                                                                                                                    \
  INLINE void run_block(CONSTANT Arguments& arguments)
#define SHARED_VARIABLE __attribute__((shared))
// It is static, so that the compiler knows how many warps will divide the registers.
#define DYNAMIC_SHARED(Type, name)             \
  static_assert(sizeof(Type) <= shared_bytes); \
  SHARED_VARIABLE Type name

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;

template <class T, int size>
using vec = T __attribute__((ext_vector_type(size)));
using float2 = vec<float, 2>;

template <class To, class From>
INLINE To bit_cast(From from) {
  return __builtin_bit_cast(To, from);
}

// A thread's position.

#ifdef __GFX9__
constexpr int warp_size = 64;
using LaneMask = u64;
#else
constexpr int warp_size = 32;
using LaneMask = u32;
#endif

INLINE int thread_index() { return __builtin_amdgcn_workitem_id_x(); }
INLINE int lane_index() { return u32(thread_index()) % warp_size; }
INLINE int warp_index() { return u32(thread_index()) / warp_size; }
INLINE CONSTANT i64* parameters() { return (CONSTANT i64*)__builtin_amdgcn_kernarg_segment_ptr(); }
// A grid of 2^32 threads or more is launched in pieces, each with its `first_block`.
INLINE i64 block_index() { return parameters()[0] + __builtin_amdgcn_workgroup_id_x(); }

// The same arguments, which the compiler must read anew. It would otherwise hold those of every phase of a long kernel,
// and what it derives from them, in more scalar registers than there are.
template <class Arguments>
INLINE CONSTANT Arguments& reread(CONSTANT Arguments& arguments) {
  CONSTANT Arguments* address = &arguments;
  asm volatile("" : "+s"(address));
  return *address;
}

// The value must be ready here, and nothing that follows from it is computed earlier. The compiler would otherwise put
// off arithmetic, or hoist it out of loops, at any cost in registers.
template <class T>
INLINE T pinned(T value) {
  asm volatile("" : "+v"(value));
  return value;
}

// Barriers.

INLINE void block_barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

// This one orders accesses to global memory too.
INLINE void memory_barrier() { block_barrier(); }

INLINE void warp_barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

// A stream starts no step before the last has ended.
INLINE void pdl_launch_dependents() {}
INLINE void pdl_wait() {}

// Arithmetic, by Metal's names.

template <class T>
INLINE T min(T x, T y) {
  return y < x ? y : x;
}
template <class T>
INLINE T max(T x, T y) {
  return x < y ? y : x;
}
INLINE float min(float x, float y) { return __builtin_fminf(x, y); }
INLINE float max(float x, float y) { return __builtin_fmaxf(x, y); }
INLINE float fma(float x, float y, float z) { return __builtin_fmaf(x, y, z); }

INLINE u32 float_as_bits(float x) { return bit_cast<u32>(x); }
INLINE float bits_as_float(u32 bits) { return bit_cast<float>(bits); }
INLINE int saturated_int(float x) { return x != x ? 0 : x >= 2147483648.0f ? 0x7fffffff : int(max(x, -2147483648.0f)); }

INLINE float rounded_add(float x, float y) { return x + y; }
INLINE float rounded_sub(float x, float y) { return x - y; }
INLINE float rounded_mul(float x, float y) { return x * y; }

// ROCm's device library, which hiprtc links.
#define DEVICE_LIBRARY extern "C" __attribute__((device, const))
DEVICE_LIBRARY float __ocml_tanh_f32(float);
DEVICE_LIBRARY float __ocml_sin_f32(float);
DEVICE_LIBRARY float __ocml_cos_f32(float);
DEVICE_LIBRARY float __ocml_sinpi_f32(float);
DEVICE_LIBRARY float __ocml_cospi_f32(float);
DEVICE_LIBRARY float __ocml_pow_f32(float, float);

namespace precise {
INLINE float ceil(float x) { return __builtin_ceilf(x); }
INLINE float floor(float x) { return __builtin_floorf(x); }
INLINE float rint(float x) { return __builtin_rintf(x); }
INLINE float round(float x) { return __builtin_roundf(x); }
INLINE float fabs(float x) { return __builtin_fabsf(x); }
INLINE float fmin(float x, float y) { return min(x, y); }
INLINE float fmax(float x, float y) { return max(x, y); }
INLINE float sqrt(float x) { return __builtin_sqrtf(x); }
INLINE float exp(float x) { return __builtin_expf(x); }
INLINE float exp2(float x) { return __builtin_exp2f(x); }
INLINE float log(float x) { return __builtin_logf(x); }
INLINE float log2(float x) { return __builtin_log2f(x); }
INLINE float tanh(float x) { return __ocml_tanh_f32(x); }
INLINE float sin(float x) { return __ocml_sin_f32(x); }
INLINE float cos(float x) { return __ocml_cos_f32(x); }
INLINE float pow(float x, float y) { return __ocml_pow_f32(x, y); }
}  // namespace precise

namespace fast {
INLINE float exp2(float x) { return __builtin_amdgcn_exp2f(x); }
INLINE float exp(float x) { return exp2(x * 1.442695041f); }
INLINE float divide(float x, float y) { return x * __builtin_amdgcn_rcpf(y); }
}  // namespace fast

// Its error is absolute: a few times 2^-24.
INLINE float fast_tanh(float x) { return fma(-2, __builtin_amdgcn_rcpf(fast::exp2(x * 2.885390082f) + 1), 1); }

// Whole periods are dropped in f64, which spares a long sequence's angles the library's slow path.
INLINE float2 cos_and_sin(float angle) {
  const double periods = angle * 0.15915494309189535;
  const float half_turns = 2 * float(periods - __builtin_rint(periods));
  return {__ocml_cospi_f32(half_turns), __ocml_sinpi_f32(half_turns)};
}

// The ends of the scores' range, in units of log2: see gpu/attention/online_softmax.h.

constexpr float initial_row_max = -3.402823466e38f;

INLINE float lowest_score() { return bits_as_float(0xff800000); }
INLINE float bounded_logit(float logit) { return logit; }

// Shuffles, votes and reductions. All lanes of a warp call them together.

#ifdef __GFX9__
INLINE LaneMask ballot(bool condition) { return __builtin_amdgcn_ballot_w64(condition); }
#else
INLINE LaneMask ballot(bool condition) { return __builtin_amdgcn_ballot_w32(condition); }
#endif
INLINE bool warp_any(bool condition) { return ballot(condition) != 0; }
INLINE bool warp_all(bool condition) { return !warp_any(!condition); }
INLINE int lowest_lane(LaneMask lanes) { return __builtin_ctzll(lanes); }
INLINE int count_lanes(LaneMask lanes) { return __builtin_popcountll(lanes); }

// A value on which all lanes agree. The compiler then keeps it in a scalar register.
INLINE int uniform(int value) { return __builtin_amdgcn_readfirstlane(value); }

template <class T>
INLINE T shuffle(T value, int lane) {
  return bit_cast<T>(__builtin_amdgcn_ds_bpermute(4 * lane, bit_cast<int>(value)));
}

template <class T>
INLINE T shuffle_xor(T value, int distance) {
#ifndef __GFX9__
  const u32 bits = bit_cast<u32>(value);
  if (distance == 16)
    return bit_cast<T>(__builtin_amdgcn_permlanex16(bits, bits, 0x76543210, 0xfedcba98, false, false));
#endif
  return shuffle(value, lane_index() ^ distance);
}

// Over the lanes that lie a multiple of `step` apart.
template <int step, class T, class Join>
INLINE T join_lanes(T value, Join join) {
#pragma unroll
  for (int distance = step; distance < warp_size; distance *= 2) value = join(value, shuffle_xor(value, distance));
  return value;
}

template <int step = 1, class T>
INLINE T warp_sum(T value) {
  return join_lanes<step>(value, [](T x, T y) { return x + y; });
}
template <class T>
INLINE T warp_min(T value) {
  return join_lanes<1>(value, [](T x, T y) { return min(x, y); });
}
template <int step = 1, class T>
INLINE T warp_max(T value) {
  return join_lanes<step>(value, [](T x, T y) { return max(x, y); });
}

INLINE i64 warp_exclusive_sum(i64 value) {
  i64 running = value;
  for (int distance = 1; distance < warp_size; distance *= 2) {
    const int from = max(lane_index() - distance, 0);
    const i64 earlier = i64(shuffle(int(running >> 32), from)) << 32 | shuffle(u32(running), from);
    if (lane_index() >= distance) running += earlier;
  }
  return running - value;
}

// Loads and conversions.

template <class T>
constexpr int widest_vector() {
  return 16 / sizeof(T);
}

template <class T>
INLINE T load_read_only(const T* address) {
  return *address;
}

INLINE void add_to(float* sum, float x) { __hip_atomic_fetch_add(sum, x, __ATOMIC_RELAXED, /* the device */ 4); }

INLINE float f16_bits_to_float(u16 bits) { return bit_cast<_Float16>(bits); }
INLINE u16 float_to_f16_bits(float x) { return bit_cast<u16>(_Float16(x)); }

struct F16 {
  using Stored = u16;
  using Operand = _Float16;  // As the matrix instructions take it.
  static INLINE float to_float(u16 bits) { return f16_bits_to_float(bits); }
  static INLINE u16 from_float(float x) { return float_to_f16_bits(x); }
  static INLINE u32 pack(float low, float high) { return bit_cast<u32>(vec<Operand, 2>{Operand(low), Operand(high)}); }
  static INLINE u32 pack_quickly(float low, float high) { return pack(low, high); }
};

// Only gfx950 has an instruction that rounds to it.
struct BF16 {
  using Stored = u16;
  using Operand = short;
  static INLINE float to_float(u16 bits) { return bits_as_float(u32(bits) << 16); }
  static INLINE u16 from_float(float x) { return rounded(x) >> 16; }
  static INLINE u32 pack(float low, float high) { return high_halves(rounded(low), rounded(high)); }
  // Ties go away from zero, and a NaN with the top eight bits of its mantissa set is lost.
  static INLINE u32 pack_quickly(float low, float high) {
    return high_halves(float_as_bits(low) + 0x8000, float_as_bits(high) + 0x8000);
  }

 private:
  static INLINE u32 rounded(float x) {
    return x == x ? float_as_bits(x) + 0x7fff + (float_as_bits(x) >> 16 & 1) : 0x7fc00000;
  }
  static INLINE u32 high_halves(u32 low, u32 high) { return __builtin_amdgcn_perm(high, low, 0x07060302); }
};
