// One threadgroup cuts the visible keys of every token tile into parts of about equal length, from lengths that only
// the device knows. No atomics are involved, so the cut, and with it every result, is repeatable.

// Drops empty tiles from both ends, with a stride that doubles over empty ground and halves elsewhere.
INLINED void trim(constant Arguments& arguments, const thread TokenTile& tile, thread int& begin, thread int& end) {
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
  threadgroup i64 simd_totals[simds];
  const Position position = POSITION;
  device TileSchedule* records = reinterpret_cast<device TileSchedule*>(schedule_memory(arguments));
  const int first = int(token_tiles(arguments) * position.thread_index() / threads);
  const int last = int(token_tiles(arguments) * (position.thread_index() + 1) / threads);

  i64 key_tiles = 0;
  for (int index = first; index < last; ++index) {
    const TokenTile tile(arguments, index);
    int begin = tile.begin_tile();
    int end = tile.end_tile(arguments);
    trim(arguments, tile, begin, end);
    records[index].parts = tile.tokens > 0;
    records[index].begin_tile = begin;
    records[index].key_tiles = end - begin;
    key_tiles += end - begin;
  }

  // A fixed part length makes a sequence's cut independent of the rest of the batch.
  const i64 wanted = wanted_parts(arguments);
  const i64 even_length = (sum_over_threads(key_tiles, position, simd_totals).total + wanted - 1) / wanted;
  const int length = fixed_part_tiles > 0
                         ? int(fixed_part_tiles)
                         : max(even_length > int_max ? int(int_max) : int(even_length), least_part_tiles);
  i64 parts = 0;
  i64 slots = 0;
  for (int index = first; index < last; ++index) {
    device TileSchedule& record = records[index];
    // Rounding mostly down keeps equal sequences from spilling into one more wave of threadgroups.
    const int count = fixed_part_tiles > 0 ? min(ceil_div(record.key_tiles, length), most_fixed_parts)
                                           : (record.key_tiles + length / 4) / length;
    record.parts *= max(count, 1);
    parts += record.parts;
    slots += record.parts > 1 ? record.parts : 0;
  }
  parts = sum_over_threads(parts, position, simd_totals).before;
  slots = sum_over_threads(slots, position, simd_totals).before;
  for (int index = first; index < last; ++index) {
    device TileSchedule& record = records[index];
    record.first_part = int(parts);
    record.first_slot = int(slots);
    parts += record.parts;
    slots += record.parts > 1 ? record.parts : 0;
  }
}
