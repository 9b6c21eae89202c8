// Applies `q_norm` and RoPE to the queries once, into the workspace, where the attention step reads them as its `q`.
// Needs: destination, has_q_norm, head_dim, norm_eps, prepared_row, q_chunk, q_norm, q_row, rope_freq,
// rope_is_interleaved, rope_pairs, rope_pos.

#include "webgpu/work.wgsl"

const head_chunks = (head_dim + chunk_size - 1) / chunk_size;

fn normalised(source: i32, factor: f32, d: i32) -> f32 {
  let chunk = q_chunk(source, d & -chunk_size);
  var value = select(chunk[0], chunk[1], (d & 4) != 0)[d & 3];
#if has_q_norm
  value *= factor * q_norm(d);
#end
  return value;
}

fn prepared(r: i32, factor: f32, d: i32) -> f32 {
  let source = q_row(place_of(r));
  let value = normalised(source, factor, d);
#if rope_pairs
  if d < 2 * rope_pairs {
    let is_second = select(d >= rope_pairs, (d & 1) != 0, rope_is_interleaved);
    let partner = d + select(1, -1, is_second) * select(rope_pairs, 1, rope_is_interleaved);
    let pair = select(min(d, partner), d >> 1, rope_is_interleaved);
    let rotation = cos_and_sin(rope_pos(row_of(r)) * rope_freq(pair));
    return value * rotation.x + normalised(source, factor, partner) * select(-rotation.y, rotation.y, is_second);
  }
#end
  return value;
}

fn run(workgroup: i32, thread: i32) {
  if enter_work_item(workgroup, thread, 0).splits == 0 { return; }
  for (var chunk = thread; chunk < item_rows() * head_chunks; chunk += threads) {
    let r = quotient(chunk, head_chunks);
    if !is_active(r) { continue; }
    var factor = 1f;
#if has_q_norm
    var squares = 0f;
    for (var d = 0; d < head_dim; d += chunk_size) {
      let values = q_chunk(q_row(place_of(r)), d);
      squares += dot(values[0], values[0]) + dot(values[1], values[1]);
    }
    factor = inverseSqrt(squares / f32(head_dim) + norm_eps());
#end
    let first = remainder(chunk, head_chunks) * chunk_size;
    for (var d = first; d < min(first + chunk_size, head_dim); d++) {
      workspace[destination() + prepared_row(place_of(r)) + d] = bitcast<u32>(prepared(r, factor, d));
    }
  }
}
