// The gradients of the spec's own tensors, as templates/gpu/backward/scatter.h describes them. Lines that meet in an
// element are always joined, and so only one thread adds to it.
// Needs: owned_tile, strips, term_copy_strides, term_gradients, term_lines, term_offsets, term_sums, walked_tile.

#include "webgpu/backward/item.wgsl"

const of_pairs = 0;
const of_rows = 1;
const of_columns = 2;
const of_diagonals = 3;

const strip_pitch = walked_tile + 1;

var<workgroup> strip: array<f32, strips * owned_tile * strip_pitch>;
var<workgroup> line_offsets: array<i32, threads>;
var<workgroup> line_sums: array<f32, threads>;

fn put_in_strip(r: i32, column: i32, grad: f32, product: f32) {
  strip[r * strip_pitch + column] = grad;
  if strips == 2 { strip[(owned_tile + r) * strip_pitch + column] = product; }
}

fn product_at(at: vec2i) -> f32 { return select(0, strip[((strips - 1) * owned_tile + at.x) * strip_pitch + at.y], strips == 2); }

fn is_zero(x: f32) -> bool { return (bitcast<u32>(x) & ~sign_bit) == 0; }

// As rows and columns. A diagonal may start above the tile.
struct Line {
  start: vec2i,
  step: vec2i,
  length: i32,
}

fn line_of(kind: i32, number: i32) -> Line {
  switch kind {
    case of_rows: { return Line(vec2i(number, 0), vec2i(0, 1), walked_tile); }
    case of_columns: { return Line(vec2i(0, number), vec2i(1, 0), owned_tile); }
    case of_diagonals: { return Line(vec2i(number - (walked_tile - 1), 0), vec2i(1), walked_tile); }
    default: { return Line(vec2i(quotient(number, walked_tile), remainder(number, walked_tile)), vec2i(), 1); }
  }
}

fn count_lines(kind: i32) -> i32 {
  return array(owned_tile * walked_tile, owned_tile, walked_tile, owned_tile + walked_tile - 1)[kind];
}

// A gradient of zero adds nothing, whatever the term's own arithmetic gives.
fn sum_line(term: i32, corner: vec2i, line: Line) -> f32 {
  var sum = 0f;
  for (var i = 0; i < line.length; i++) {
    let at = line.start + i * line.step;
    if u32(at.x) >= u32(owned_tile) { continue; }
    let grad = strip[at.x * strip_pitch + at.y];
    if !is_zero(grad) { sum += term_gradients(item.head, corner.x + at.x, corner.y + at.y, product_at(at), grad)[term]; }
  }
  return sum;
}

// All threads call it once the strip is written, and may then write it again. The tile's columns stand for the keys, or
// the elements, from `first_column`.
fn scatter(thread: i32, term: i32, first_column: i32) {
  let kind = term_lines()[term];
  let corner = vec2i(item.first, first_column);
  let strides = term_copy_strides();
  let sums = term_sums()[term] + dot(item.strand, vec3i(strides[3 * term], strides[3 * term + 1], strides[3 * term + 2]));
  workgroupBarrier();
  for (var first = 0; first < count_lines(kind); first += threads) {
    let line = line_of(kind, min(first + thread, count_lines(kind) - 1));
    let start = corner + line.start;
    let offset = term_offsets(item.head, start.x, start.y, product_at(max(line.start, vec2i())))[term];
    line_offsets[thread] = offset;
    line_sums[thread] = select(0, sum_line(term, corner, line), first + thread < count_lines(kind));
    workgroupBarrier();
    var sum = 0f;
    var is_first = true;
    for (var other = 0; other < threads; other++) {
      let meets = line_offsets[other] == offset;
      sum += select(0, line_sums[other], meets);
      is_first &= !meets | (other >= thread);
    }
    if is_first && !is_zero(sum) { workspace[sums + offset] = bitcast<u32>(from_bits(workspace[sums + offset]) + sum); }
    storageBarrier();
    workgroupBarrier();
  }
}
