// The walk over a work item's tiles and their slices. With two `stages`, a slice takes one barrier, and otherwise two.
// Needs: run_keys, stages.

#pragma once

#include "hip/slices.h"

class SlicePipeline {
 public:
  // Starts to fetch the first slice. `keys` gets each tile's `KeyRun::k_idx`, from its first slice until its values.
  INLINE SlicePipeline(CONSTANT Arguments& arguments, const WorkItem& item, Slot* slots, int* keys)
      : arguments_(arguments),
        item_(item),
        slots_(slots),
        keys_(keys),
        walk_(arguments, item),
        tile_(walk_.next(reread(arguments), item)),
        run_(arguments, item, tile_),
        first_(arguments, item, run_) {}

  INLINE KeyTile tile() const { return tile_; }

  // Calls `multiply(slice, slot)` with each slice of the tile in turn, and moves on to the next tile.
  template <class Multiply>
  INLINE void consume_tile(Multiply multiply) {
    consume(first_, multiply);
  }

 private:
  template <int number, class Multiply>
  INLINE void consume(const Slice<number>& slice, Multiply multiply) {
    constexpr bool is_last = number + 1 == tile_slices;
    if constexpr (is_last) {
      // Here the page table's latency overlaps that of the values.
      tile_ = walk_.next(reread(arguments_), item_);
      run_ = KeyRun(arguments_, item_, tile_);
    }
    stage_ = (stage_ + 1) % stages;
    if constexpr (stages == 1) block_barrier();
    slice.store(slots_[stage_]);
    if (number == 0 && KeyRun::column(0) == 0)
      for_each<run_keys>([&](int i) { keys_[KeyRun::first_key() + i] = run_.k_idx[i]; });
    block_barrier();

    const Slice<is_last ? 0 : number + 1> next(arguments_, item_, run_);
    multiply(slice, slots_[stage_]);
    if constexpr (is_last) {
      first_ = next;
    } else {
      consume(next, multiply);
    }
  }

  CONSTANT Arguments& arguments_;
  const WorkItem& item_;
  Slot* slots_;
  int* keys_;
  KeyWalk walk_;
  KeyTile tile_;
  KeyRun run_;
  Slice<0> first_;
  u32 stage_ = 0;
};
