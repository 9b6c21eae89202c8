// A pipeline between the warps of a warp-specialised kernel.

#pragma once

#include "cuda/sm90/barriers.cuh"

// Slots that some warps fill and others read, each in the same order, with a full and an empty mbarrier for each.
template <int slots>
struct Pipeline {
  INLINE void init(int filling_warps, int reading_warps) {
    for (int slot = 0; slot < slots; ++slot) {
      full[slot].init(filling_warps);
      empty[slot].init(reading_warps);
    }
  }

  Mbarrier full[slots], empty[slots];
};

// One warp's position in a pipeline. A producer acquires and advances; a consumer waits and releases.
template <int slots>
class PipelineState {
 public:
  INLINE explicit PipelineState(Pipeline<slots>& pipeline) : pipeline_(pipeline) {}

  INLINE int slot() const { return position_ % slots; }
  INLINE void advance() { position_ = (position_ + 1) % (2 * slots); }

  template <bool is_bounded = false>
  INLINE Mbarrier& acquire() {
    Mbarrier& empty = pipeline_.empty[slot()];
    is_bounded ? empty.wait_or_trap(phase() ^ 1) : empty.wait(phase() ^ 1);
    warp_barrier();  // No lane may still be waiting when the slot goes round again.
    return pipeline_.full[slot()];
  }

  INLINE void wait() { pipeline_.full[slot()].wait(phase()); }
  INLINE void release() {
    if (lane_index() == 0) pipeline_.empty[slot()].arrive();
    advance();
  }

 private:
  INLINE u32 phase() const { return position_ / slots; }

  Pipeline<slots>& pipeline_;
  u32 position_ = 0;
};
