// The schedule of split-KV. One block lays the work of all token tiles end to end on a line, from lengths that only the
// device knows. No atomics are involved, so the cut, and with it every result, is repeatable.
//
// As in stream-K, the blocks then cut that line into equal loads. A tile takes one step of it for its prologue and
// epilogue, and one for every `step_tiles` of its visible key tiles. With `fixed_split_tiles`, a step is instead one
// split, whose length is independent of the rest of the batch.
//
// This kernel also resets the counter that a persistent grid draws its work from.
// Needs: counter_memory, draws_items, fixed_split_tiles, heads, is_scheduled, least_load, loads, most_fixed_splits,
// step_tiles, token_tiles.

#include "gpu/block.h"
#include "gpu/work.h"

// Drops empty tiles from both ends by galloping: the stride doubles after an empty range, and halves after any other.
INLINE void trim(CONSTANT Arguments& arguments, const THREAD TokenTile& tile, THREAD int& begin, THREAD int& end) {
#pragma unroll 1
  for (int from_end = 0; from_end < 2; ++from_end) {
    for (int stride = 1; (stride = min(stride, end - begin)) > 0;) {
      const int first = from_end ? end - stride : begin;
      const bool empty = tile.classify(arguments, 0, heads - 1, first, first + stride) == TileClass::empty;
      if (empty && from_end) end -= stride;
      if (empty && !from_end) begin += stride;
      stride = empty ? stride * 2 : stride / 2;
    }
  }
}

KERNEL(schedule) {
  SHARED_VARIABLE i64 by_warp[warps];
  pdl_launch_dependents();
  if (draws_items(arguments) && thread_index() == 0) *reinterpret_cast<GLOBAL u64*>(counter_memory(arguments)) = 0;
  if (!is_scheduled(arguments)) return;

  GLOBAL TileSchedule* records = tile_schedules(arguments);
  const int first = int(token_tiles(arguments) * thread_index() / threads);
  const int last = int(token_tiles(arguments) * (thread_index() + 1) / threads);

  i64 steps = 0;
  i64 slots = 0;
  for (int index = first; index < last; ++index) {
    const TokenTile tile = find_token_tile(arguments, index);
    int begin = tile.begin_tile();
    int end = tile.end_tile(arguments);
    int length;
    if constexpr (fixed_split_tiles > 0) {
      // Not trimmed: how many tiles are found empty can depend on the rest of the batch.
      length = max(min(ceil_div(end - begin, fixed_split_tiles), most_fixed_splits), 1);
    } else {
      trim(arguments, tile, begin, end);
      length = 1 + ceil_div(end - begin, int(step_tiles(arguments)));
    }
    if (tile.tokens == 0) length = 0;
    GLOBAL TileSchedule& record = records[index];
    record.start = int(steps);
    record.length = length;
    record.first_slot = int(slots);
    record.begin_tile = begin;
    record.key_tiles = end - begin;
    steps += length;
    slots += length > 1 ? length : 0;
  }
  const Scan line = block_scan(steps, by_warp);
  if (thread_index() == 0) {
    const i64 even_length = (line.total * head_tiles + loads(arguments) - 1) / loads(arguments);
    records[-1].start = int(line.total);
    records[-1].length = max(int(even_length), int(least_load));
  }
  if constexpr (fixed_split_tiles > 0) slots = block_scan(slots, by_warp).before;
  for (int index = first; index < last; ++index) {
    records[index].start += int(line.before);
    records[index].first_slot += int(slots);
  }
}
