// Sweeps over the keys of one quad of rows, which store no score. A key's gap is how far its score lies below the row's
// peak, which the first sweep finds.
//
// Under sparsemax, a weight is what the gap leaves of the margin. Each further sweep sets the margin to
// `(1 + sum of gaps) / count` over the keys within it, until it stops falling (Michelot's method). Then one sums the
// weights. All sweeps must share one copy of the scores' code, so that each sees the same bits.
// Needs: mask, quads, uses_softmax.

#include "webgpu/attention/key_scores.wgsl"

const_assert quads == 1 && tile_rows <= 4;

const lowest_score = -1.5e38f;

const peak_sweep = 0;
const margin_sweep = 1;
const value_sweep = 2;

var<workgroup> pool: array<vec4f, 2 * threads>;

fn exchange(thread: i32, first: vec4f, second: vec4f) {
  workgroupBarrier();
  pool[thread] = first;
  pool[threads + thread] = second;
  workgroupBarrier();
}

// Of this thread's key. Where it is not visible, they are `otherwise`.
fn visible_scores(thread: i32, quad: Quad, position: i32, full: bool, otherwise: f32) -> vec4f {
  let place = locate_key(position);
  let k_idx = key_at(position);
  var scores = scores_of(quad, k_idx, dots_of(thread, position, place, 0)[0]);
#unroll i 4
  let visible = i < tile_rows && is_present(place) && (full || mask(quad.rows[i], k_idx));
  scores[i] = select(otherwise, scores[i], visible);
#end
  return scores;
}

// The rows' thresholds, and what this thread has seen of them in the current sweep.
struct Search {
  peaks: vec4f,
  margins: vec4f,
  sums: vec4f,  // Of gaps, and in the value sweep of weights.
  counts: vec4f,
}
var<private> search: Search;

fn begin_search() { search = Search(vec4f(lowest_score), vec4f(1), vec4f(), vec4f()); }

// Returns the key's weights, which mean something from the value sweep on, and have yet to be divided by their sums.
fn visit_scores(sweep: i32, visible: vec4f) -> vec4f {
  // The maximum also keeps a product from fusing with the subtraction to come.
  let scores = max(poisoned(visible), vec4f(lowest_score));
  let gaps = search.peaks - scores;
  let within = (scores > vec4f(lowest_score)) & (vec4(uses_softmax) | (gaps < search.margins));
  let weights = select(search.margins - gaps, exp(-max(gaps, vec4f())), uses_softmax);
  let terms = select(vec4f(), select(gaps, weights, sweep >= value_sweep), within);
  if sweep == peak_sweep { search.peaks = max(search.peaks, scores); } else { search.sums += terms; }
  search.counts += vec4f(within);
  return terms;
}

// Joins the threads' findings, and returns the next sweep. After the value sweep, `search.sums` holds the whole sums.
fn end_sweep(thread: i32, sweep: i32) -> i32 {
  exchange(thread, select(search.sums, search.peaks, sweep == peak_sweep), search.counts);
  var sums = vec4f();
  var counts = vec4f();
  for (var other = 0; other < threads; other++) {
    if sweep == peak_sweep { search.peaks = max(search.peaks, pool[other]); } else { sums += pool[other]; }
    counts += pool[threads + other];
  }
  let bounds = (1 + sums) / max(counts, vec4f(1));
  let falls = (bounds < search.margins) & vec4(sweep == margin_sweep);
  search = Search(search.peaks, select(search.margins, bounds, falls), select(vec4f(), sums, sweep == value_sweep), vec4f());
  let step = select(i32(!any(falls)), value_sweep - peak_sweep, uses_softmax && sweep == peak_sweep);
  return sweep + agree(thread, vec4i(step)).x;
}

// Dividing by the weights' sum also removes the rounding of sparsemax's margin, which every weight shares.
fn reciprocals(sums: vec4f) -> vec4f { return 1 / select(vec4f(1), sums, sums > vec4f()); }
