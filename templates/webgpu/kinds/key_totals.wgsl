// The last step of `kind = weights`: a thread adds up the strands' sums for one key of one head.
// Needs: heads, key_totals_row, output_keys, store_key_totals_word, strands, sums_memory.

fn run(workgroup: i32, thread: i32) {
  let blocks = ceil_div(output_keys(), threads);
  let b = quotient(quotient(workgroup, blocks), heads);
  let head = remainder(quotient(workgroup, blocks), heads);
  let key = remainder(workgroup, blocks) * threads + thread;
  if key >= output_keys() { return; }
  var total = 0f;
  for (var strand = 0; strand < strands(); strand++) {
    total += from_bits(workspace[sums_memory() + ((b * strands() + strand) * heads + head) * output_keys() + key]);
  }
  store_key_totals_word(key_totals_row(vec3i(b, 0, head)), key, bitcast<u32>(total));
}
