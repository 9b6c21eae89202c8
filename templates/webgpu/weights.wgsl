// From a quad's dot products to its weights, in one pass over the keys.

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

// Whether running sums are due to move into their totals on the way from one tile to a later one: see
// generator/kernel/long_sums.h.
fn is_carry_due(from_key: i32, to_key: i32) -> bool {
  return quotient(from_key, carried_keys) < quotient(to_key, carried_keys);
}

fn carried(totals: Block, factors: vec4f, running: Block) -> Block {
  return Block(scale_columns(totals.low, factors) + running.low, scale_columns(totals.high, factors) + running.high);
}
