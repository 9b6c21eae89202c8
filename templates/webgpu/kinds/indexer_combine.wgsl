// The combine step of an indexer. It selects again among the ranks that the splits of a row left.
// Needs: work_items, workgroups.

#include "webgpu/kinds/top_k.wgsl"

fn run(workgroup: i32, thread: i32) {
  for (var index = workgroup; index < work_items(); index += workgroups()) {
    let entered = enter_work_item(index, thread, 0);
    if entered.splits == 0 || entered.split != 1 { continue; }
    begin_selection(workgroup);
    for (var split = 0; split < entered.splits; split++) {
      let state = split_state(split);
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
