// What orders Hopper's warp-specialised kernels: mbarriers, named barriers, proxy fences and setmaxnreg.

#pragma once

#include "gpu/basics.h"

// Comes between ordinary accesses to shared memory, cp.async among them, and those of wgmma or TMA.
INLINE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// For a thread about to end: PTX does not say what then becomes of its cp.async copies and their arrivals.
INLINE void cp_async_wait_all() { asm volatile("cp.async.wait_all;" ::: "memory"); }

template <int registers>
INLINE void setmaxnreg_dec() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(registers));
}

template <int registers>
INLINE void setmaxnreg_inc() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(registers));
}

// One warpgroup tells another to go on. Barrier 0 is that of `block_barrier`, and 4 to 7 are `warpgroup_barrier`.
struct NamedBarrier {
  INLINE void arrive() const { asm volatile("bar.arrive %0, 256;" ::"r"(barrier) : "memory"); }
  INLINE void sync() const { asm volatile("bar.sync %0, 256;" ::"r"(barrier) : "memory"); }

  int barrier;
};

// It wraps, so only differences count.
INLINE u32 nanoseconds() {
  u32 now;
  asm volatile("mov.u32 %0, %%globaltimer_lo;" : "=r"(now));
  return now;
}

constexpr u32 watchdog_ns = 4'000'000'000;

// A phase ends when all its arrivals have come, and all the bytes that they announced.
class Mbarrier {
 public:
  INLINE void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
  }
  static INLINE void fence_init() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

  INLINE void arrive() { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory"); }
  INLINE void arrive_expect_tx(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }
  // Keeps the phase open until this thread's cp.async copies have landed.
  INLINE void cp_async_arrive() {
    asm volatile("cp.async.mbarrier.arrive.shared::cta.b64 [%0];" ::"r"(address()) : "memory");
  }

  // Returns once the phase of this parity has ended.
  INLINE void wait(u32 parity) {
    while (!try_wait(parity)) {
    }
  }

  // The same, but it ends the launch with an error after `watchdog_ns`. One try counts for little however long it took,
  // since the block may have been preempted, or stopped by a debugger.
  INLINE void wait_or_trap(u32 parity) {
    constexpr u32 longest_try_ns = 100'000'000;
    if (try_wait(parity)) return;
    for (u32 waited = 0, before = nanoseconds(); !try_wait(parity);) {
      const u32 now = nanoseconds();
      waited += min(now - before, longest_try_ns);
      before = now;
      // Behind a branch of the compiler's own, a trap makes ptxas spill and serialise wgmma.
      asm volatile("{ .reg .pred p; setp.gt.u32 p, %0, %1; @p trap; }" ::"r"(waited), "n"(watchdog_ns));
    }
  }

  INLINE u32 address() const { return shared_address(&state_); }

 private:
  INLINE bool try_wait(u32 parity) {
    u32 ended;
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
                 : "=r"(ended)
                 : "r"(address()), "r"(parity)
                 : "memory");
    return ended != 0;
  }

  u64 state_;
};
