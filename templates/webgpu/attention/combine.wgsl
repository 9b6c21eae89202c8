// The combine step of split-KV: it joins a row's partial results, in a fixed order. The grid is that of the attention
// step. The workgroups that began with a tile's later splits share out its chunks, and the more splits there are, the
// larger the team that reads one chunk of each.

#include "webgpu/attention/epilogue.wgsl"

var<workgroup> by_thread: array<State, threads>;

fn run(workgroup: i32, thread: i32) {
  let entered = enter_work_item(workgroup, thread, 0);
  let splits = entered.splits;
  if splits == 0 || entered.split == 0 { return; }
  let team = clamp(splits / 4, 1, 16);
  let teams = threads / team;
  let member = remainder(thread, team);
  for (var first = 0; first < tile_rows * value_chunks; first += (splits - 1) * teams) {
    let chunk = first + (item.split - 1) * teams + quotient(thread, team);
    let r = quotient(chunk, value_chunks);
    let index = remainder(chunk, value_chunks);
    let exists = thread < teams * team && r < item_rows();
    var state = State(initial_row_max, 0, Chunk());
    for (var split = member; exists && split < splits; split += team) {
      state = joined(state, read_partial(split, r, index));
    }
    by_thread[thread] = state;
    workgroupBarrier();
    if exists && member == 0 {
      for (var other = 1; other < team; other++) { state = joined(state, by_thread[thread + other]); }
      write_output(r, index, state);
    }
    workgroupBarrier();
  }
}
