// Adds up the copies of a tensor's gradient in a fixed order, and rounds it. `parts` threads share an element.
// Needs: copies, copy_memory, parts, rank, store_total, total_elements, total_extents, total_strides.

var<workgroup> partial: array<f32, threads>;

fn run(workgroup: i32, thread: i32) {
  let width = quotient(threads, parts());
  let element = workgroup * width + remainder(thread, width);
  let exists = element < total_elements();
  var sum = 0f;
  for (var copy = quotient(thread, width); exists && copy < copies(); copy += parts()) {
    sum += from_bits(workspace[copy_memory() + copy * total_elements() + element]);
  }
  partial[thread] = sum;
  workgroupBarrier();
  if !exists || thread >= width { return; }
  for (var other = thread + width; other < threads; other += width) { sum += partial[other]; }

  var rest = element;
  var offset = 0;
#unroll i rank
  const axis = rank - 1 - i;
  offset += remainder(rest, total_extents()[axis]) * total_strides()[axis];
  rest = quotient(rest, total_extents()[axis]);
#end
  store_total(offset, sum);
}
