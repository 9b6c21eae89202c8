// A key's gap is how far its score lies below the row's peak, and its weight is what the gap leaves of the margin. One
// sweep over the keys finds the peak. Each further one sets the margin to `(1 + sum of gaps) / count` over the keys
// within it, until it stops falling (Michelot's method). The last weighs the values. No score is stored.
//
// The rows are one quad. For the values, threads form a grid of `value_chunks` columns by groups of keys.
// Needs: mask, quads, tile_keys.

#include "webgpu/attention/epilogue.wgsl"
#include "webgpu/attention/key_scores.wgsl"

const key_groups = threads / value_chunks;
const_assert quads == 1 && tile_rows <= 4 && key_groups > 0;

const lowest_score = -1.5e38f;

const peak_sweep = 0;
const margin_sweep = 1;
const value_sweep = 2;

// The weights of each key, or two vectors from each thread.
var<workgroup> pool: array<vec4f, 2 * threads>;

fn exchange(thread: i32, first: vec4f, second: vec4f) {
  workgroupBarrier();
  pool[thread] = first;
  pool[threads + thread] = second;
  workgroupBarrier();
}

// Hidden keys get `lowest_score`. The maximum also keeps a product from fusing with the subtraction to come.
fn visible_scores(thread: i32, quad: Quad, position: i32, full: bool) -> vec4f {
  let place = locate_key(position);
  let k_idx = key_at(position);
  var scores = max(poisoned(scores_of(quad, k_idx, dots_of(thread, position, place, 0)[0])), vec4f(lowest_score));
#unroll i 4
  let visible = i < tile_rows && is_present(place) && (full || mask(quad.rows[i], k_idx));
  scores[i] = select(lowest_score, scores[i], visible);
#end
  return scores;
}

// Most keys have no weight, and their values are never read.
fn add_values(thread: i32, first_key: i32, before: Block) -> Block {
  var weighted = before;
  for (var key = quotient(thread, value_chunks); key < tile_keys; key += key_groups) {
    if any(pool[key] > vec4f()) {
      let values = value_chunk(first_key + key, locate_key(first_key + key), remainder(thread, value_chunks));
      weighted = add_AB(weighted, pool[key], values);
    }
  }
  return weighted;
}

fn write_rows(thread: i32, peaks: vec4f, weighted: Block) {
  for (var r = 0; r < tile_rows; r++) {
    var chunk = chunk_of(weighted, r);
    exchange(thread, chunk[0], chunk[1]);
    if thread < value_chunks {
      for (var other = thread + value_chunks; other < key_groups * value_chunks; other += value_chunks) {
        chunk += Chunk(pool[other], pool[threads + other]);
      }
      write_state(r, thread, State(component(peaks, r), 1, chunk));
    }
  }
}

fn run(workgroup: i32, thread: i32) {
  if enter_work_item(workgroup, thread, 0).splits == 0 { return; }
  let quad = make_quad(vec4i(0, 1, 2, 3));
  var peaks = vec4f(lowest_score);
  var margins = vec4f(1);
  var weighted = Block();

  // The sweeps share one copy of the scores' code, so that each sees the same bits.
  for (var sweep = peak_sweep; sweep <= value_sweep;) {
    var sums = vec4f();  // Of gaps, and in the last sweep of weights.
    var counts = vec4f();
    for (var walk = next_run(thread, 0); walk.tiles.begin < walk.tiles.end; walk = next_run(thread, walk.tiles.end)) {
      for (var key_tile = walk.tiles.begin;; key_tile++) {
        let scores = visible_scores(thread, quad, key_tile * tile_keys + thread, walk.full);
        let gaps = peaks - scores;
        let within = (scores > vec4f(lowest_score)) & (gaps < margins);
        if sweep == peak_sweep { peaks = max(peaks, scores); }
        let terms = select(vec4f(), select(gaps, margins - gaps, sweep == value_sweep), within);
        sums += terms;
        counts += vec4f(within);
        if sweep == value_sweep {
          pool[thread] = kept_weights(quad, key_tile * tile_keys + thread, terms);
          workgroupBarrier();
          weighted = add_values(thread, key_tile * tile_keys, weighted);
        }
        if key_tile + 1 == walk.tiles.end { break; }
      }
    }

    exchange(thread, select(sums, peaks, sweep == peak_sweep), counts);
    sums = vec4f();
    counts = vec4f();
    for (var other = 0; other < threads; other++) {
      if sweep == peak_sweep { peaks = max(peaks, pool[other]); } else { sums += pool[other]; }
      counts += pool[threads + other];
    }
    let bounds = (1 + sums) / max(counts, vec4f(1));
    let falls = (bounds < margins) & vec4(sweep == margin_sweep);
    margins = select(margins, bounds, falls);
    // Dividing by the weights' sum removes the margin's rounding, which every weight shares.
    if sweep == value_sweep { weighted = scale_rows(weighted, 1 / select(vec4f(1), sums, sums > vec4f())); }
    sweep += agree(thread, vec4i(i32(!any(falls)))).x;
  }
  write_rows(thread, peaks, weighted);
}
