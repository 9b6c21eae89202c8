// One block cuts the visible keys of every token tile into parts of about equal length, from lengths that only the
// device knows. No atomics are involved, so the cut, and with it every result, is repeatable.
// It also resets the counter that a persistent grid draws its work from.

// Drops empty tiles from both ends, with a stride that doubles over empty ground and halves elsewhere.
DEVICE void trim(const Arguments& arguments, const TokenTile& tile, int& begin, int& end) {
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

extern "C" __global__ void __launch_bounds__(threads) schedule(const __grid_constant__ Arguments arguments) {
  admit_later_step();
  if (draws_items(arguments) && threadIdx.x == 0) *static_cast<u64*>(counter_memory(arguments)) = 0;
  if (!is_scheduled(arguments)) return;

  TileSchedule* const records = static_cast<TileSchedule*>(schedule_memory(arguments));
  const i64 tiles = token_tiles(arguments);
  const int first = tiles * threadIdx.x / threads;
  const int last = tiles * (threadIdx.x + 1) / threads;

  i64 key_tiles = 0;
  for (int index = first; index < last; ++index) {
    const TokenTile tile(arguments, index);
    int begin = tile.begin_tile();
    int end = tile.end_tile(arguments);
    trim(arguments, tile, begin, end);
    records[index] = {0, tile.tokens > 0, 0, begin, end - begin};
    key_tiles += end - begin;
  }

  // A fixed part length makes a sequence's cut independent of the rest of the batch.
  const i64 wanted = wanted_parts(arguments);
  const i64 even_length = max((sum_over_block(key_tiles).total + wanted - 1) / wanted, i64(least_part_tiles));
  const int length = fixed_part_tiles > 0 ? fixed_part_tiles : min(even_length, i64(int_max));
  i64 parts = 0;
  i64 slots = 0;
  for (int index = first; index < last; ++index) {
    TileSchedule& record = records[index];
    // Rounding mostly down keeps equal sequences from spilling into one more wave of blocks.
    const int count = fixed_part_tiles > 0 ? min(ceil_div(record.key_tiles, length), most_fixed_parts)
                                           : (record.key_tiles + length / 4) / length;
    record.parts *= max(count, 1);
    parts += record.parts;
    slots += record.parts > 1 ? record.parts : 0;
  }
  parts = sum_over_block(parts).before;
  slots = sum_over_block(slots).before;
  for (int index = first; index < last; ++index) {
    TileSchedule& record = records[index];
    record.first_part = parts;
    record.first_slot = slots;
    parts += record.parts;
    slots += record.parts > 1 ? record.parts : 0;
  }
}
