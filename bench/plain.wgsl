// The baseline of bench/webgpu.cpp: causal attention on f16 with one thread for each row, as one would first write it.
// It knows its head size, loads four elements at a time, takes one pass, and stops at the last visible key.

struct Arguments {
  origins: vec4i,
  q_len: u32,
  kv_len: u32,
}

@group(0) @binding(0) var<uniform> arguments: Arguments;
@group(0) @binding(1) var<storage, read> q: array<vec2u>;
@group(0) @binding(2) var<storage, read> k: array<vec2u>;
@group(0) @binding(3) var<storage, read> v: array<vec2u>;
@group(0) @binding(4) var<storage, read_write> out: array<vec2u>;

const heads = ${heads}u;
const kv_heads = ${kv_heads}u;
const vectors = ${head_dim}u / 4;

fn unpack(words: vec2u) -> vec4f { return vec4f(unpack2x16float(words.x), unpack2x16float(words.y)); }

@compute @workgroup_size(32)
fn plain(@builtin(global_invocation_id) id: vec3u) {
  let row = id.x;
  let b = row / heads / arguments.q_len;
  let last_key = arguments.kv_len - arguments.q_len + row / heads % arguments.q_len;
  let kv_head = row % heads / (heads / kv_heads);

  var query: array<vec4f, vectors>;
  var weighted: array<vec4f, vectors>;
  for (var d = 0u; d < vectors; d++) { query[d] = unpack(q[row * vectors + d]) * inverseSqrt(f32(4 * vectors)); }
  var greatest = -1e30f;
  var sum = 0f;
  for (var key = 0u; key <= last_key; key++) {
    let first = ((b * arguments.kv_len + key) * kv_heads + kv_head) * vectors;
    var score = 0f;
    for (var d = 0u; d < vectors; d++) { score += dot(query[d], unpack(k[first + d])); }
    let factor = exp(min(greatest - score, 0));
    greatest = max(greatest, score);
    let weight = exp(score - greatest);
    sum = sum * factor + weight;
    for (var d = 0u; d < vectors; d++) { weighted[d] = weighted[d] * factor + weight * unpack(v[first + d]); }
  }
  for (var d = 0u; d < vectors; d++) {
    out[row * vectors + d] = vec2u(pack2x16float(weighted[d].xy / sum), pack2x16float(weighted[d].zw / sum));
  }
}
