// cp.async, ldmatrix and mma.sync, each with its stand-in for sm_75.
// Needs: MMA_TYPE.

#pragma once

#include "cuda/fragments.cuh"

template <class T>
INLINE T& shared_at(u32 address) {
  return *static_cast<T*>(__cvta_shared_to_generic(address));
}

// Copies 16 bytes, or writes zeros and reads nothing. Barriers order it, so the compiler may keep what it has loaded.
INLINE void cp_async(u32 target, const void* source, bool wanted) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source), "r"(wanted ? 16 : 0));
#else
  shared_at<uint4>(target) = wanted ? __ldg(static_cast<const uint4*>(source)) : uint4{};
#endif
}

INLINE void cp_async_word(u32 target, const void* source, bool wanted) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(target), "l"(source), "r"(wanted ? 4 : 0));
#else
  shared_at<u32>(target) = wanted ? __ldg(static_cast<const u32*>(source)) : 0;
#endif
}

INLINE void cp_async_commit() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Returns when this thread's copies have landed, but for the newest `pending` groups.
template <int pending>
INLINE void cp_async_wait() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
#endif
}

template <int pending>
INLINE void cp_async_wait_block() {
  cp_async_wait<pending>();
  block_barrier();
}

template <bool transposed>
INLINE Fragment ldmatrix(u32 address) {
  Fragment result;
  auto& [a, b, c, d] = result.quarters;
  if constexpr (transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
                 : "r"(address));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
                 : "r"(address));
  }
  return result;
}

// Adds AB, where A is `left` and B the 16x8 matrix in quarters `2 * half` and `2 * half + 1` of `right`. For ABt, load
// `right` through `as_Bt`.
INLINE void mma(Accumulator& sums, const Fragment& left, const Fragment& right, int half) {
  const u32* a = left.quarters;
  const u32* b = right.quarters + 2 * half;
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32." MMA_TYPE "." MMA_TYPE
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#else
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[2 * i]), "r"(a[2 * i + 1]), "r"(b[i]));
  }
#endif
}
