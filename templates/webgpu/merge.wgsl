// Joins the partial results of split rows, in a fixed order. The grid is that of the attention step. The workgroups of
// a tile's parts share out its chunks, and the more parts there are, the larger the team that reads one chunk of each.

var<workgroup> by_thread: array<State, threads>;

fn run(workgroup: i32, thread: i32) {
  let parts = enter_work_item(workgroup, thread);
  if parts <= 1 { return; }
  let team = clamp(parts / 4, 1, 16);
  let teams = threads / team;
  let member = remainder(thread, team);
  for (var first = 0; first < tile_rows * value_chunks; first += parts * teams) {
    let chunk = first + item.part * teams + quotient(thread, team);
    let r = quotient(chunk, value_chunks);
    let index = remainder(chunk, value_chunks);
    let exists = thread < teams * team && r < item_rows();
    var state = State(initial_reference, 0, Chunk());
    for (var part = member; exists && part < parts; part += team) {
      state = joined(state, read_partial(part, r, index));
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
