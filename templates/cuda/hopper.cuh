// Hopper's asynchronous machinery: barriers in shared memory, the copy engine (TMA), and what orders wgmma.

DEVICE u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Lane 0's value, on which the compiler then knows that all lanes agree. One branch that it takes to be divergent, with
// a shuffle or a barrier inside, costs a consumer its uniform registers, and so several instructions for each wgmma.
template <class T>
DEVICE T uniform(T value) {
  return __shfl_sync(all_lanes, value, 0);
}

// Comes between ordinary accesses to shared memory, cp.async among them, and those of wgmma or the copy engine.
DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// For a thread about to end: PTX does not say what then becomes of its cp.async copies and their arrivals.
DEVICE void await_own_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

template <int registers>
DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(registers));
}

template <int registers>
DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(registers));
}

// One warpgroup tells another to go on. Barrier 0 is that of `__syncthreads`.
struct Signal {
  DEVICE void send() const { asm volatile("bar.arrive %0, 256;" ::"r"(barrier) : "memory"); }
  DEVICE void await() const { asm volatile("bar.sync %0, 256;" ::"r"(barrier) : "memory"); }

  int barrier;
};

// Takes the barriers that signals leave, from 4.
DEVICE void meet_in_warpgroup() { asm volatile("bar.sync %0, 128;" ::"r"(4 + threadIdx.x / 128) : "memory"); }

// It wraps, so only differences count.
DEVICE u32 nanoseconds() {
  u32 now;
  asm volatile("mov.u32 %0, %%globaltimer_lo;" : "=r"(now));
  return now;
}

constexpr u32 watchdog_ns = 4'000'000'000;

// A phase ends when all its arrivals have come, and all the bytes that they announced.
class Barrier {
 public:
  DEVICE void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
  }
  static DEVICE void publish_inits() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

  DEVICE void arrive() { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory"); }
  DEVICE void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }
  // Keeps the phase open until this thread's cp.async copies have landed.
  DEVICE void expect_own_copies() {
    asm volatile("cp.async.mbarrier.arrive.shared::cta.b64 [%0];" ::"r"(address()) : "memory");
  }

  // Returns once the phase of this parity has ended.
  DEVICE void await(u32 parity) {
    while (!try_await(parity)) {
    }
  }

  // The same, but it ends the launch with an error after `watchdog_ns`. One try counts for little however long it took,
  // since the block may have been preempted, or stopped by a debugger.
  DEVICE void await_or_trap(u32 parity) {
    constexpr u32 longest_try_ns = 100'000'000;
    if (try_await(parity)) return;
    for (u32 waited = 0, before = nanoseconds(); !try_await(parity);) {
      const u32 now = nanoseconds();
      waited += min(now - before, longest_try_ns);
      before = now;
      // Behind a branch of the compiler's own, a trap makes ptxas spill and serialise wgmma.
      asm volatile("{ .reg .pred p; setp.gt.u32 p, %0, %1; @p trap; }" ::"r"(waited), "n"(watchdog_ns));
    }
  }

  DEVICE u32 address() const { return shared_address(&state_); }

 private:
  DEVICE bool try_await(u32 parity) {
    u32 ended;
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
                 : "=r"(ended)
                 : "r"(address()), "r"(parity)
                 : "memory");
    return ended != 0;
  }

  u64 state_;
};

// The corner of a box of a tensor map. A load gives zeros for whatever lies outside the tensor, and a store drops it.
struct Corner {
  int column, head, token, outer;
};

DEVICE void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory"); }

// Both are multiples of 16.
DEVICE void prefetch_to_l2(const void* source, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(source), "r"(bytes));
}

DEVICE void load_box(u32 target, const TensorMap& map, Corner at, Barrier& landed) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4, %5}], "
      "[%6];" ::"r"(target),
      "l"(&map), "r"(at.column), "r"(at.head), "r"(at.token), "r"(at.outer), "r"(landed.address())
      : "memory");
}

DEVICE void store_box(const TensorMap& map, Corner at, u32 source) {
  asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];" ::"l"(&map),
               "r"(at.column), "r"(at.head), "r"(at.token), "r"(at.outer), "r"(source)
               : "memory");
}

DEVICE void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }
// Returns when this thread's stores have read their source.
DEVICE void await_stores() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

// Tells wgmma where a matrix lies in a `SharedTile`, whose layout is its 128-byte swizzle.
class Descriptor {
 public:
  template <int rows>
  DEVICE explicit Descriptor(SharedTile<rows> tile)
      : low_((tile.base >> 4 & 0x3fff) | SharedTile<rows>::slab_bytes >> 4 << 16) {}

  DEVICE u64 at(int byte_offset) const {
    constexpr u64 eight_rows_apart = u64(1024 >> 4) << 32;
    constexpr u64 swizzled = u64(1) << 62;
    return swizzled | eight_rows_apart | u32(low_ + (byte_offset >> 4));
  }

 private:
  u32 low_;
};

// The compiler does not know that wgmma is asynchronous. These keep it from moving their registers' uses past a wait.
template <int blocks>
DEVICE void pin(Accumulator (&sums)[blocks]) {
  for_each<blocks, 4>([&](int block, int i) { asm volatile("" : "+f"(sums[block][i])::"memory"); });
}

template <int blocks>
DEVICE void pin(Fragment (&matrix)[blocks]) {
  for_each<blocks, 4>([&](int block, int i) { asm volatile("" : "+r"(matrix[block].quarters[i])::"memory"); });
}

DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Returns when all but the newest `pending` groups are done.
template <int pending>
DEVICE void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
}
