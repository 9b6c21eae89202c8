// Calls the skeleton's `run_item` with each item of the load or grid position `index`. Each begins with a barrier.

#include "webgpu/work.wgsl"

fn for_each_item(workgroup: i32, index: i32, thread: i32) {
  for (var next_step = 0;;) {
    let entered = enter_work_item(index, thread, next_step);
    if entered.splits == 0 { break; }
    run_item(workgroup, thread);
    next_step = entered.next_step;
    if next_step == 0 { break; }
  }
}
