// The online softmax: from a quad's dot products to its weights, in one pass over the keys.
// Needs: carried_keys, carries_sums, mask, padded_rows, quads, thread_chunks, uses_softmax.

#include "webgpu/attention/epilogue.wgsl"
#include "webgpu/attention/quads.wgsl"

// Under softmax, the scores in units of log2. Otherwise the weights.
fn exponents_of(quad: Quad, position: i32, present: bool, full: bool, dots: vec4f) -> vec4f {
  let k_idx = key_at(position);
  var scores = scores_of(quad, k_idx, dots);
#if uses_softmax
  // The maximum also keeps the product from fusing with the subtraction to come, which must see it rounded.
  scores = max(poisoned(scores * log2_e), vec4f(hidden));
#end
  if !full {
#unroll i 4
    scores[i] = select(hidden, scores[i], mask(quad.rows[i], k_idx));
#end
  }
  return select(vec4f(hidden), scores, present);
}

// The greatest exponent of each row so far. It soon stops rising, so the atomics seldom run.
var<workgroup> row_maxima: array<atomic<u32>, padded_rows>;

fn offer_row_max(quad: Quad, known: vec4f, exponents: vec4f) {
  if uses_softmax && any(exponents > known) {
#unroll i 4
    atomicMax(&row_maxima[quad.numbers[i]], ordered(exponents[i]));
#end
  }
}

// A barrier must separate this from the offers before it and after it.
fn take_row_max(quad: Quad) -> vec4f {
  var row_max = vec4f();
#unroll i 4
  row_max[i] = from_ordered(atomicLoad(&row_maxima[quad.numbers[i]]));
#end
  return row_max;
}

fn weights_of(exponents: vec4f, row_max: vec4f) -> vec4f {
  return select(exponents, exp2(exponents - row_max), uses_softmax);
}

// A thread's running state of a quad, with `thread_chunks` chunks of each row's weighted values.
struct Running {
  row_max: vec4f,
  row_sum: vec4f,  // Over the keys that this thread has seen.
  weighted: array<Block, thread_chunks>,
}
var<private> running: array<Running, quads>;
// The same over the keys before the latest `carried_keys`: see generator/kernel/long_sums.h.
var<private> totals: array<Running, quads>;
var<private> earlier_key: i32;

// wgpu-native leaves workgroup memory as it finds it. A barrier must follow.
fn begin_rows(thread: i32) {
  for (var r = thread; r < padded_rows; r += threads) { atomicStore(&row_maxima[r], ordered(initial_row_max)); }
#unroll i quads
  running[i] = Running(vec4f(initial_row_max), vec4f(), array<Block, thread_chunks>());
  totals[i] = running[i];
#end
  earlier_key = int_max;
}

fn rescaled(state: Running, row_max: vec4f) -> Running {
  let factors = select(vec4f(1), exp2(state.row_max - row_max), uses_softmax);
  var result = Running(row_max, state.row_sum * factors, state.weighted);
#unroll j thread_chunks
  result.weighted[j] = scale_rows(state.weighted[j], factors);
#end
  return result;
}

fn with_totals(state: Running, earlier: Running) -> Running {
  var result = rescaled(earlier, state.row_max);
  result.row_sum += state.row_sum;
#unroll j thread_chunks
  result.weighted[j].low += state.weighted[j].low;
  result.weighted[j].high += state.weighted[j].high;
#end
  return result;
}

// Moves the running sums into the totals, if that is due before this tile.
fn carry_before(first_key: i32) {
  if carries_sums && quotient(earlier_key, carried_keys) < quotient(first_key, carried_keys) {
#unroll i quads
    totals[i] = with_totals(running[i], totals[i]);
    running[i] = Running(totals[i].row_max, vec4f(), array<Block, thread_chunks>());
#end
  }
  earlier_key = first_key;
}

fn end_rows() {
#if carries_sums
#unroll i quads
  running[i] = with_totals(running[i], totals[i]);
#end
#end
}

// Of row `i` of the quad, and one of its blocks.
fn state_of(quad: Running, block: Block, i: i32) -> State {
  return State(component(quad.row_max, i), component(quad.row_sum, i), chunk_of(block, i));
}
