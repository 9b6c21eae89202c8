// Rounds the f32 sums that a sweep left to dK. Where V is K, it adds dV. Where heads share one `k_pe`, the first takes
// the sum of all.
// Needs: grad_factor, joins_values, owned_heads, rotary_column, rotary_heads, value_dim.

#include "webgpu/backward/outputs.wgsl"

const row_chunks = (depth + chunk_size - 1) / chunk_size;

fn load_sums(head: i32, r: i32, column: i32) -> Chunk {
  let sums = owned_sums(head);
  return Chunk(load_floats(sums, item.first + r, column), load_floats(sums, item.first + r, column + 4));
}

fn run(workgroup: i32, thread: i32) {
  enter_item(workgroup, thread);
  for (var at = thread; at < item.tokens * row_chunks; at += threads) {
    let r = quotient(at, row_chunks);
    let column = remainder(at, row_chunks) * chunk_size;
    let heads = select(quotient(owned_heads, rotary_heads()), 1, column < rotary_column);
    if heads > 1 && item.head > 0 { continue; }
    var total = Chunk();
    for (var head = item.head; head < item.head + heads; head++) { total += load_sums(head, r, column) * grad_factor(); }
#if joins_values
    if column < value_dim {
      let values = load_sums(item.head, r, value_column + column);
#unroll i 2
      total[i] += select(vec4f(), values[i], column + 4 * i + vec4i(0, 1, 2, 3) < vec4i(value_dim));
#end
    }
#end
    store_product_gradients(r, column, total);
  }
}
