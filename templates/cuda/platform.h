// What the skeletons of gpu/ need of CUDA. NVRTC compiles them without any header.

#pragma once

#define INLINE __device__ __forceinline__

// Address spaces.
#define GLOBAL
#define SHARED
#define THREAD
#define CONSTANT const
#define CONSTEXPR constexpr

// These expand within a kernel's source, which has `Arguments`, `threads` and `shared_bytes`.
#define KERNEL(name) \
  extern "C" __global__ void __launch_bounds__(threads) name(const __grid_constant__ Arguments arguments)
#define SHARED_VARIABLE __shared__
#define DYNAMIC_SHARED(Type, name)                      \
  static_assert(sizeof(Type) <= shared_bytes);          \
  extern __shared__ __align__(128) u8 dynamic_shared[]; \
  Type& name = *reinterpret_cast<Type*>(dynamic_shared)

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;

// A thread's position.

constexpr int warp_size = 32;

INLINE int thread_index() { return threadIdx.x; }
INLINE int lane_index() { return threadIdx.x % warp_size; }
INLINE int warp_index() { return threadIdx.x / warp_size; }
// A grid too long for one dimension continues in the second, and may then have spare blocks.
INLINE i64 block_index() { return i64(blockIdx.y) * gridDim.x + blockIdx.x; }

// Barriers.

INLINE void block_barrier() { __syncthreads(); }
// This one orders accesses to global memory too.
INLINE void memory_barrier() { __syncthreads(); }
INLINE void warp_barrier() { __syncwarp(); }
INLINE void warpgroup_barrier() { asm volatile("bar.sync %0, 128;" ::"r"(4 + threadIdx.x / 128) : "memory"); }

// Programmatic dependent launch (PDL): from sm_90, the next step may start once all blocks of this one have said so.
INLINE void pdl_launch_dependents() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// Returns when the step before this one has ended, and its writes are visible.
INLINE void pdl_wait() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Shuffles, votes and reductions. All lanes of a warp call them together.

using LaneMask = u32;
constexpr LaneMask all_lanes = 0xffffffff;

INLINE LaneMask ballot(bool condition) { return __ballot_sync(all_lanes, condition); }
INLINE bool warp_any(bool condition) { return __any_sync(all_lanes, condition); }
// An int, since a bool costs the paged main loops a few instructions.
INLINE bool warp_all(int condition) { return __all_sync(all_lanes, condition); }
INLINE int lowest_lane(LaneMask lanes) { return __ffs(lanes) - 1; }
INLINE int count_lanes(LaneMask lanes) { return __popc(lanes); }

template <class T>
INLINE T shuffle(T value, int lane) {
  return __shfl_sync(all_lanes, value, lane);
}

// Lane 0's value, on which the compiler then knows that all lanes agree. One branch that it takes to be divergent, with
// a shuffle or a barrier inside, costs a warp its uniform registers, and so several instructions for each wgmma.
template <class T>
INLINE T uniform(T value) {
  return shuffle(value, 0);
}

template <class T>
INLINE T shuffle_xor(T value, int distance) {
  return __shfl_xor_sync(all_lanes, value, distance);
}

// Over each aligned group of `lanes`.
#define WARP_REDUCTION(name, step)                         \
  template <class T>                                       \
  INLINE T name(T x, int lanes = warp_size) {              \
    _Pragma("unroll") for (int i = 1; i < lanes; i *= 2) { \
      const T y = shuffle_xor(x, i);                       \
      x = step;                                            \
    }                                                      \
    return x;                                              \
  }
WARP_REDUCTION(warp_sum, x + y)
WARP_REDUCTION(warp_min, min(x, y))
WARP_REDUCTION(warp_max, max(x, y))

INLINE i64 warp_exclusive_sum(i64 value) {
  i64 running = value;
  for (int distance = 1; distance < warp_size; distance *= 2) {
    const i64 earlier = __shfl_up_sync(all_lanes, running, distance);
    if (lane_index() >= distance) running += earlier;
  }
  return running - value;
}

// Arithmetic, by Metal's names.

INLINE u32 float_as_bits(float x) { return __float_as_uint(x); }
INLINE float bits_as_float(u32 bits) { return __uint_as_float(bits); }
INLINE int saturated_int(float x) { return x == x ? __float2int_rz(x) : 0; }

// These are never fused into a multiply-add.
INLINE float rounded_add(float x, float y) { return __fadd_rn(x, y); }
INLINE float rounded_sub(float x, float y) { return __fsub_rn(x, y); }
INLINE float rounded_mul(float x, float y) { return __fmul_rn(x, y); }

namespace precise {
using ::ceil, ::exp, ::exp2, ::fabs, ::floor, ::fmax, ::fmin, ::log, ::log2, ::rint, ::round, ::sqrt, ::tanh;
// Inlined for every score of a tile, their rare paths would take longer to compile than all the rest.
__device__ __noinline__ float sin(float x) { return sinf(x); }
__device__ __noinline__ float cos(float x) { return cosf(x); }
__device__ __noinline__ float pow(float x, float y) { return powf(x, y); }
}  // namespace precise

namespace fast {
INLINE float exp(float x) { return __expf(x); }
INLINE float divide(float x, float y) { return __fdividef(x, y); }
INLINE float exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
}  // namespace fast

INLINE float fast_tanh(float x) {
#if __CUDA_ARCH__ >= 750
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return tanhf(x);
#endif
}

// Whole periods are dropped in f64, which spares a long sequence's angles the library's slow path.
INLINE float2 cos_and_sin(float angle) {
  const double periods = angle * 0.15915494309189535;
  float2 result;
  sincospif(2 * float(periods - rint(periods)), &result.y, &result.x);
  return result;
}

// The ends of the scores' range, in units of log2: see gpu/attention/online_softmax.h.

constexpr float initial_row_max = -3.402823466e38f;

INLINE float lowest_score() { return bits_as_float(0xff800000); }
INLINE float bounded_logit(float logit) { return logit; }

// Loads and conversions.

template <class T>
constexpr int widest_vector() {
  return 16 / sizeof(T);
}

template <class T, int size>
struct alignas(sizeof(T) * size) vec {
  INLINE T& operator[](int i) { return components[i]; }
  INLINE T operator[](int i) const { return components[i]; }

  T components[size];
};

template <class T>
INLINE T load_read_only(const T* address) {
  return __ldg(address);
}

INLINE u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Atomic, and the thread does not wait for it.
INLINE void add_to(float* sum, float x) { atomicAdd(sum, x); }

INLINE float f16_bits_to_float(u16 bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

INLINE u16 float_to_f16_bits(float x) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

struct F16 {
  using Stored = u16;
  static INLINE float to_float(u16 bits) { return f16_bits_to_float(bits); }
  static INLINE u16 from_float(float x) { return float_to_f16_bits(x); }
  static INLINE u32 pack(float low, float high) {
#if __CUDA_ARCH__ >= 800
    u32 bits;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
#else
    return from_float(low) | u32(from_float(high)) << 16;
#endif
  }
};

struct BF16 {
  using Stored = u16;
  static INLINE float to_float(u16 bits) { return bits_as_float(u32(bits) << 16); }
  static INLINE u16 from_float(float x) { return pack(x, 0); }
  static INLINE u32 pack(float low, float high) {
#if __CUDA_ARCH__ >= 800
    u32 bits;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
#else
    const auto round = [](float x) {
      return x == x ? (float_as_bits(x) + 0x7fff + (float_as_bits(x) >> 16 & 1)) >> 16 : 0x7fc0;
    };
    return round(low) | round(high) << 16;
#endif
  }
};
