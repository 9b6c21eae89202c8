// Arithmetic on a quad: four query rows, which the components of a vector stand for.

struct Quad {
  numbers: vec4i,  // Among the work item's rows.
  rows: array<Row, 4>,
  scales: vec4f,
}

fn make_quad(numbers: vec4i) -> Quad {
  let rows = array(row_of(numbers.x), row_of(numbers.y), row_of(numbers.z), row_of(numbers.w));
  return Quad(numbers, rows, vec4f(scale(rows[0]), scale(rows[1]), scale(rows[2]), scale(rows[3])));
}

// Column `i` of `queries` holds element `i` of each row. In this order every product joins a multiply-add.
fn add_dots(sums: vec4f, queries: mat4x4f, key: vec4f) -> vec4f {
  return sums + queries[0] * key.x + queries[1] * key.y + queries[2] * key.z + queries[3] * key.w;
}

// Under softmax, the scores in units of log2. Otherwise the weights.
fn exponents_of(quad: Quad, k_idx: i32, present: bool, full: bool, dots: vec4f) -> vec4f {
  var scores = dots * quad.scales;
#unroll i 4
  scores[i] = score(quad.rows[i], k_idx, scores[i]);
#end
#if uses_softmax
  // The maximum also keeps the product from fusing with the subtraction to come, which must see it rounded.
  scores = max(scores * log2_e, vec4f(hidden));
#end
  if !full {
#unroll i 4
    scores[i] = select(hidden, scores[i], mask(quad.rows[i], k_idx));
#end
  }
  return select(vec4f(hidden), scores, present);
}

// The greatest exponent of each row so far. It soon stops rising, so the atomics seldom run.
var<workgroup> greatest: array<atomic<u32>, padded_rows>;

// wgpu-native leaves workgroup memory as it finds it. A barrier must follow.
fn reset_references(thread: i32) {
  for (var r = thread; r < padded_rows; r += threads) { atomicStore(&greatest[r], ordered(initial_reference)); }
}

fn offer_references(quad: Quad, known: vec4f, exponents: vec4f) {
  if uses_softmax && any(exponents > known) {
#unroll i 4
    atomicMax(&greatest[quad.numbers[i]], ordered(exponents[i]));
#end
  }
}

// A barrier must part this from the offers before it and after it.
fn take_references(quad: Quad) -> vec4f {
  var references = vec4f();
#unroll i 4
  references[i] = from_ordered(atomicLoad(&greatest[quad.numbers[i]]));
#end
  return references;
}

fn weights_of(exponents: vec4f, references: vec4f) -> vec4f {
  return select(exponents, exp2(exponents - references), uses_softmax);
}

fn corrections(before: vec4f, after: vec4f) -> vec4f { return select(vec4f(1), exp2(before - after), uses_softmax); }

// A chunk of weighted values for each row of a quad. Columns are rows.
struct Block {
  low: mat4x4f,
  high: mat4x4f,
}

fn outer_product(weights: vec4f, values: vec4f) -> mat4x4f {
  return mat4x4f(weights.x * values, weights.y * values, weights.z * values, weights.w * values);
}

fn add_weighted(block: Block, weights: vec4f, values: Chunk) -> Block {
  return Block(block.low + outer_product(weights, values[0]), block.high + outer_product(weights, values[1]));
}

fn scale_columns(matrix: mat4x4f, by: vec4f) -> mat4x4f {
  return mat4x4f(matrix[0] * by.x, matrix[1] * by.y, matrix[2] * by.z, matrix[3] * by.w);
}

fn scale_rows(block: Block, by: vec4f) -> Block {
  return Block(scale_columns(block.low, by), scale_columns(block.high, by));
}

// A variable index would move a whole array or matrix out of registers.
fn component(vector: vec4f, i: i32) -> f32 { return vector[i]; }
fn column_of(matrix: mat4x4f, i: i32) -> vec4f {
  return select(select(matrix[0], matrix[1], i == 1), select(matrix[2], matrix[3], i == 3), i >= 2);
}

fn chunk_of(block: Block, i: i32) -> Chunk { return Chunk(column_of(block.low, i), column_of(block.high, i)); }
