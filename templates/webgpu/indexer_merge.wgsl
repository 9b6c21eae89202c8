// Selects again among the ranks that the parts of a row left. The work items are those of the indexer's step.

fn run(workgroup: i32, thread: i32) {
  for (var index = workgroup; index < work_items(); index += workgroups()) {
    let parts = enter_work_item(index, thread);
    if parts <= 1 { continue; }
    if agree(thread, vec4i(item.part)).x != 0 { continue; }
    begin_selection(workgroup);
    for (var part = 0; part < parts; part++) {
      let state = part_state(part);
      let count = agree(thread, vec4i(i32(workspace[state]))).x;
      for (var first = 0; first < count; first += threads) {
        offer(thread, select(Rank(), read_rank(state + 1, min(first + thread, count - 1)), first + thread < count));
      }
    }
    offer_last(thread, Rank());
    write_list(thread);
    storageBarrier();
  }
}
