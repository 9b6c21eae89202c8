// The schedule of split-KV. One workgroup lays the work of all token tiles end to end on a line, as gpu/schedule.h does
// and describes.
// Needs: fixed_split_tiles, heads, least_load, loads, most_fixed_splits, schedule_fields, schedule_memory, step_tiles,
// token_tiles.

#include "webgpu/work.wgsl"

var<workgroup> running: array<vec2i, threads>;

fn sum_before(thread: i32, value: vec2i) -> vec2i {
  var sum = value;
  for (var distance = 1; distance < threads; distance *= 2) {
    workgroupBarrier();
    running[thread] = sum;
    workgroupBarrier();
    if thread >= distance { sum += running[thread - distance]; }
  }
  return sum - value;
}

// Drops empty tiles from both ends by galloping: the stride doubles after an empty range, and halves after any other.
fn trimmed(keys: Range) -> Range {
  var rest = keys;
  for (var side = 0; side < 2; side++) {
    for (var stride = min(1, rest.end - rest.begin); stride > 0; stride = min(stride, rest.end - rest.begin)) {
      let first = select(rest.begin, rest.end - stride, side == 1);
      let empty = classify(0, heads - 1, Range(first, first + stride)) == tile_empty;
      if empty && side == 0 { rest.begin += stride; }
      if empty && side == 1 { rest.end -= stride; }
      stride = select(stride >> 1, stride * 2, empty);
    }
  }
  return rest;
}

fn record(token_tile: i32, field: i32, value: i32) {
  workspace[schedule_memory() + (token_tile + 1) * schedule_fields + field] = u32(value);
}

fn steps_and_slots(length: i32) -> vec2i { return vec2i(length, select(0, length, length > 1)); }

fn run(workgroup: i32, thread: i32) {
  let first = share_of(token_tiles(), thread, threads);
  let last = share_of(token_tiles(), thread + 1, threads);

  var counts = vec2i();
  for (var index = first; index < last; index++) {
    enter_token_tile(index);
#if fixed_split_tiles
    // Not trimmed: how many tiles are found empty can depend on the rest of the batch.
    let keys = all_key_tiles();
    let steps = clamp(ceil_div(keys.end - keys.begin, fixed_split_tiles), 1, most_fixed_splits);
#else
    let keys = trimmed(all_key_tiles());
    let steps = 1 + ceil_div(keys.end - keys.begin, step_tiles());
#end
    let length = select(0, steps, tile.tokens > 0);
    record(index, length_field, length);
    record(index, begin_tile_field, keys.begin);
    record(index, key_tiles_field, keys.end - keys.begin);
    counts += steps_and_slots(length);
  }
  counts = sum_before(thread, counts);
  for (var index = first; index < last; index++) {
    record(index, start_field, counts.x);
    record(index, first_slot_field, counts.y);
    counts += steps_and_slots(scheduled(index, length_field));
  }
  if thread == threads - 1 {
    record(-1, start_field, counts.x);
    record(-1, length_field, max(ceil_div(counts.x * head_tiles, loads()), least_load));
  }
}
