// Sparsemax. The rows are one quad. For the values, threads form a grid of `value_chunks` columns by groups of keys.
// Needs: tile_keys.

#include "webgpu/attention/epilogue.wgsl"
#include "webgpu/attention/sweeps.wgsl"

const key_groups = threads / value_chunks;
const_assert key_groups > 0;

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
  var weighted = Block();
  begin_search();
  for (var sweep = peak_sweep; sweep <= value_sweep; sweep = end_sweep(thread, sweep)) {
    for (var walk = next_run(thread, 0); walk.tiles.begin < walk.tiles.end; walk = next_run(thread, walk.tiles.end)) {
      for (var key_tile = walk.tiles.begin;; key_tile++) {
        let position = key_tile * tile_keys + thread;
        let weights = visit_scores(sweep, visible_scores(thread, quad, position, walk.full, lowest_score));
        if sweep == value_sweep {
          pool[thread] = kept_weights(quad, position, weights);
          workgroupBarrier();
          weighted = add_values(thread, key_tile * tile_keys, weighted);
        }
        if key_tile + 1 == walk.tiles.end { break; }
      }
    }
  }
  write_rows(thread, search.peaks, scale_rows(weighted, reciprocals(search.sums)));
}
