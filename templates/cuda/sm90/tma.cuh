// The tensor memory accelerator (TMA), which copies boxes between global and shared memory.

#pragma once

#include "cuda/sm90/barriers.cuh"

// Opaque: the driver encodes it.
struct alignas(64) TensorMap {
  u64 words[16];
};

// The corner of a box of a tensor map. A load gives zeros for whatever lies outside the tensor, and a store drops it.
struct Corner {
  int column, head, token, outer;
};

INLINE void prefetch_tensor_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Both are multiples of 16.
INLINE void prefetch_to_l2(const void* source, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(source), "r"(bytes));
}

// What the L2 cache should do with the lines of a load.
enum class Eviction { normal, first };

#define TMA_LOAD "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"

template <Eviction eviction>
INLINE void tma_load(u32 target, const TensorMap& map, Corner at, Mbarrier& landed) {
  if constexpr (eviction == Eviction::first) {
    asm volatile("{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy; " TMA_LOAD
                 ".L2::cache_hint [%0], "
                 "[%1, {%2, %3, %4, %5}], [%6], policy; }" ::"r"(target),
                 "l"(&map), "r"(at.column), "r"(at.head), "r"(at.token), "r"(at.outer), "r"(landed.address())
                 : "memory");
  } else {
    asm volatile(TMA_LOAD " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(target), "l"(&map), "r"(at.column), "r"(at.head),
                 "r"(at.token), "r"(at.outer), "r"(landed.address())
                 : "memory");
  }
}

INLINE void tma_store(const TensorMap& map, Corner at, u32 source) {
  asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];" ::"l"(&map),
               "r"(at.column), "r"(at.head), "r"(at.token), "r"(at.outer), "r"(source)
               : "memory");
}

// These two need no map. Addresses and `bytes` are multiples of 16.
INLINE void bulk_load(u32 target, const void* source, int bytes, Mbarrier& landed) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(target),
               "l"(source), "r"(bytes), "r"(landed.address())
               : "memory");
}

// Atomic for each float, and counts as a store. A branch around it would cost its warp the uniform registers.
INLINE void bulk_add(float* target, u32 source, int bytes, bool is_issuer) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %3, 0; @p cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], "
      "%2; }" ::"l"(target),
      "r"(source), "r"(bytes), "r"(int(is_issuer))
      : "memory");
}

INLINE void tma_store_commit() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }
// Returns when this thread's stores have read their source.
INLINE void tma_store_wait() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }
