// `kind = weights`: sweeps over a quad's keys find what normalises them, and a last one writes the weights. A workgroup
// takes a strand of token tiles: see generator/kernel/weight_strands.h.
// Needs: has_key_totals, has_sink, has_weights, load_sequence, out_scale, output_keys, sink, store_weights_element,
// strands, sums_memory, tile_heads, tile_keys, tile_tokens, uses_softmax, uses_sparsemax, weights_row.

#include "webgpu/attention/sweeps.wgsl"

const is_normalised = uses_softmax || uses_sparsemax;
const writing_sweep = value_sweep + 1;

// What the sweeps' weights have yet to be multiplied by.
fn factors_of(quad: Quad) -> vec4f {
#if has_sink
  let logits = vec4f(sink(quad.rows[0]), sink(quad.rows[1]), sink(quad.rows[2]), sink(quad.rows[3]));
  let sinks = max(poisoned(logits), vec4f(lowest_score));
  let joint = max(search.peaks, sinks);
  let carried = exp(search.peaks - joint);
  return unless_poisoned(joint, carried * reciprocals(search.sums * carried + exp(sinks - joint)));
#else
  return unless_poisoned(search.peaks, reciprocals(search.sums));
#end
}

fn write_weights(quad: Quad, position: i32, weights: vec4f, sums: i32) {
  let k_idx = key_at(position);
  if !is_present(locate_key(position)) || k_idx >= output_keys() { return; }
  let kept = kept_weights(quad, position, weights);
#unroll r tile_tokens
#unroll i tile_heads
  const row = r * tile_heads + i;
  if is_active(row) {
    let weight = kept[row] * out_scale(quad.rows[row], 0);
#if has_weights
    store_weights_element(weights_row(place_of(row)), k_idx, weight);
#end
#if has_key_totals
    let at = sums + i * output_keys() + k_idx;
    workspace[at] = bitcast<u32>(from_bits(workspace[at]) + weight);
#end
  }
#end
#end
}

fn weigh_tile(thread: i32, sums: i32) {
  let quad = make_quad(vec4i(0, 1, 2, 3));
  begin_search();
  for (var sweep = select(writing_sweep, peak_sweep, is_normalised);; sweep = end_sweep(thread, sweep)) {
    let factors = factors_of(quad);
    for (var walk = next_run(thread, 0); walk.tiles.begin < walk.tiles.end; walk = next_run(thread, walk.tiles.end)) {
      for (var key_tile = walk.tiles.begin;; key_tile++) {
        let position = key_tile * tile_keys + thread;
        var weights = visible_scores(thread, quad, position, walk.full, select(0, lowest_score, is_normalised));
        if is_normalised {
          let terms = visit_scores(sweep, weights);
          weights = select(terms * factors, vec4f(), terms == vec4f());
        }
        if sweep == writing_sweep { write_weights(quad, position, weights, sums); }
        if key_tile + 1 == walk.tiles.end { break; }
      }
    }
    if sweep == writing_sweep { break; }
  }
}

fn run(workgroup: i32, thread: i32) {
  let strand = quotient(workgroup, head_tiles);
  let sums = sums_memory() + workgroup * tile_heads * output_keys();
#if has_key_totals
  for (var i = thread; i < tile_heads * output_keys(); i += threads) { workspace[sums + i] = 0; }
#end
  sequence = load_sequence(quotient(strand, strands()));
  for (var number = remainder(strand, strands());; number += strands()) {
    enter_numbered_tile(number);
    item = WorkItem(remainder(workgroup, head_tiles) * tile_heads, 0, 1, 0, all_key_tiles(), 0);
    if agree(thread, vec4i(tile.tokens)).x == 0 { break; }
#if has_weights
    for (var r = 0; r < item_rows(); r++) {
      for (var key = thread; key < output_keys(); key += threads) {
        store_weights_element(weights_row(place_of(r)), key, 0);
      }
    }
#end
    storageBarrier();
    weigh_tile(thread, sums);
  }
}
