// Packs one side's rows, and works out each query's offset and delta. dO takes in `out_scale`.
// Needs: has_grad_lse, has_lse, has_out, head_chunk, head_row, lse_element, lse_row, out_chunk, out_row, out_scale,
// owned_tile, owns_keys, packed_slabs, pe_dim, rotary_chunk, rotary_column, rotary_row, slab_columns, value_chunk,
// value_dim, value_row.

#include "webgpu/backward/packed.wgsl"

const row_threads = threads / owned_tile;

// Each thread's part of its row's delta, and 1 if it has met a number that is not finite.
var<workgroup> partial: array<vec2f, threads>;
var<private> delta: f32;

// The chunk at a column of packed row `r`. It adds its part of the sum of `out` times `grad_out` to `delta`.
fn read_chunk(r: i32, column: i32) -> Chunk {
  if column < rotary_column { return head_chunk(head_row(place_of(r)), column); }
#if pe_dim
  if column < depth { return rotary_chunk(rotary_row(place_of(r)), column - rotary_column); }
#end
  let d = column - value_column;
  if d < 0 || d >= value_dim { return Chunk(); }
  var chunk = value_chunk(value_row(place_of(r)), d);
#if has_out
  let out = out_chunk(out_row(place_of(r)), d);
  // A row that sees only its sink has an `out` of zeros, and may have any `grad_out`.
#unroll i 2
  delta += dot(select(out[i] * chunk[i], vec4f(), out[i] == vec4f()), vec4f(1));
#end
#end
#unroll i chunk_size
  let scaled = chunk[i / 4][i % 4] * out_scale(item.head, item.first + r, d + i);
  chunk[i / 4][i % 4] = select(0, scaled, d + i < value_dim);
#end
  return chunk;
}

fn store_chunk(r: i32, column: i32, chunk: Chunk) {
  store_packed(owned_rows(), item.first + r, column, chunk[0]);
  store_packed(owned_rows(), item.first + r, column + 4, chunk[1]);
}

fn are_finite(quad: vec4f) -> bool { return all((bitcast<vec4u>(quad) & vec4u(infinity_bits)) != vec4u(infinity_bits)); }

fn run(workgroup: i32, thread: i32) {
  if !enter_item(workgroup, thread).has_active_rows { return; }
  let r = quotient(thread, row_threads);
  let first_column = remainder(thread, row_threads) * chunk_size;
  var lse = 0f;
#if has_lse
  if is_active(r) { lse = lse_element(lse_row(place_of(r))); }
#end
  let takes_part = is_active(r) && (is_nan(lse) || lse >= hiding_score);
  var is_finite = true;
  for (var column = first_column; column < packed_slabs * slab_columns; column += row_threads * chunk_size) {
    var chunk = Chunk();
    if takes_part { chunk = read_chunk(r, column); }
    is_finite &= are_finite(chunk[0]) & are_finite(chunk[1]);
    store_chunk(r, column, chunk);
  }
  if owns_keys { return; }

  partial[thread] = vec2f(delta, f32(!is_finite));
  workgroupBarrier();
  var total = vec2f();
  for (var i = 0; i < row_threads; i++) { total += partial[r * row_threads + i]; }
  let is_spoilt = total.y != 0;
  for (var column = first_column; is_spoilt && column < packed_slabs * slab_columns; column += row_threads * chunk_size) {
    store_chunk(r, column, Chunk());
  }
  if first_column != 0 { return; }
#if has_grad_lse
  if takes_part { total.x -= grad_lse_element(grad_lse_row(place_of(r))); }
#end
  let at = statistics_at(item.head, item.first + r);
  workspace[at] = select(infinity_bits, select(bitcast<u32>(lse), nan_bits, is_spoilt), takes_part);
  workspace[at + 1] = bitcast<u32>(total.x);
}
