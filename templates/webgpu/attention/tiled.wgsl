// Attention as two register-blocked matrix products, for any format, head size and strides.
//
// Threads form a grid of `row_threads` by `columns`. Each holds `quads` quads of rows, and of those first the scores of
// `thread_keys` keys and then `thread_chunks` chunks of the output. Workgroup memory is too small for whole tiles, so
// queries and keys pass through it in slices of their depth, and values a few keys at a time, dequantised once for all.
// Needs: columns, key_rounds, padded_rows, pool_size, quads, query_rounds, slice_chunks, thread_chunks, thread_keys,
// tile_keys, value_keys, value_rounds.

#include "webgpu/attention/online_softmax.wgsl"
#include "webgpu/for_each_item.wgsl"

const row_threads = threads / columns;
const_assert padded_rows == 4 * quads * row_threads && tile_keys == thread_keys * columns;

// `pool` holds a slice of each query and then of each key, in lines whose odd length spreads them over the banks.
const line = 2 * slice_chunks + 1;
// After that it holds the weights of each key, and then the values of `value_keys` keys.
const weight_line = quads * row_threads;
const first_value = tile_keys * weight_line;
const_assert line * (padded_rows + tile_keys) <= pool_size && first_value + 2 * value_keys * value_chunks <= pool_size;

var<workgroup> pool: array<vec4f, pool_size>;
var<workgroup> places: array<KeyPlace, tile_keys>;

fn put_chunk(at: i32, chunk: Chunk) {
  pool[at] = chunk[0];
  pool[at + 1] = chunk[1];
}

// Staging takes a few rounds of all threads. A thread does all its loads first, so that they are in flight together.
const slice_lines = threads / slice_chunks;

fn stage_queries(first_line: i32, column: i32, index: i32) {
  var chunks = array<Chunk, query_rounds>();
#unroll i query_rounds
  chunks[i] = query_chunk(first_line + i * slice_lines, index);
#end
#unroll i query_rounds
  let r = first_line + i * slice_lines;
  if r < padded_rows { put_chunk(r * line + 2 * column, chunks[i]); }
#end
}

fn stage_keys(first_line: i32, column: i32, index: i32, first_key: i32) {
  var chunks = array<Chunk, key_rounds>();
#unroll i key_rounds
  let key = min(first_line + i * slice_lines, tile_keys - 1);
  chunks[i] = key_chunk(first_key + key, places[key], index);
#end
#unroll i key_rounds
  let key = first_line + i * slice_lines;
  if key < tile_keys { put_chunk((padded_rows + key) * line + 2 * column, chunks[i]); }
#end
}

fn stage_slice(thread: i32, first_key: i32, first_chunk: i32) {
  let column = remainder(thread, slice_chunks);
  let index = min(first_chunk + column, depth_chunks - 1);
  workgroupBarrier();
  stage_queries(quotient(thread, slice_chunks), column, index);
  stage_keys(quotient(thread, slice_chunks), column, index, first_key);
  workgroupBarrier();
}

fn stage_values(thread: i32, first_key: i32, skipped: i32) {
  var chunks = array<Chunk, value_rounds>();
#unroll i value_rounds
  let key = skipped + min(quotient(thread + i * threads, value_chunks), value_keys - 1);
  chunks[i] = value_chunk(first_key + key, places[key], remainder(thread + i * threads, value_chunks));
#end
#unroll i value_rounds
  let chunk = thread + i * threads;
  if chunk < value_keys * value_chunks { put_chunk(first_value + 2 * chunk, chunks[i]); }
#end
  workgroupBarrier();
}

fn run_item(workgroup: i32, thread: i32) {
  let row_thread = remainder(thread, row_threads);
  let column = common_to(row_threads, quotient(thread, row_threads));
  begin_rows(thread);

  var rows: array<Quad, quads>;
#unroll i quads
  rows[i] = make_quad((4 * i + vec4i(0, 1, 2, 3)) * row_threads + row_thread);
#end

  // The inner loops test at their ends: a software adapter runs the whole body, masked, after a test that fails.
  for (var walk = next_run(thread, 0); walk.tiles.begin < walk.tiles.end; walk = next_run(thread, walk.tiles.end)) {
    for (var key_tile = walk.tiles.begin;; key_tile++) {
      let first_key = key_tile * tile_keys;
      carry_before(first_key);
      for (var key = thread; key < tile_keys; key += threads) { places[key] = locate_key(first_key + key); }

      var scores = array<array<vec4f, thread_keys>, quads>();
      for (var first = 0;; first += slice_chunks) {
        stage_slice(thread, first_key, first);
        for (var at = 0;; at++) {
          var queries = array<mat4x4f, quads>();
#unroll i quads
          let lines = rows[i].numbers * line + at;
          queries[i] = transpose(mat4x4f(pool[lines.x], pool[lines.y], pool[lines.z], pool[lines.w]));
#end
#unroll j thread_keys
          let key = pool[(padded_rows + j * columns + column) * line + at];
#unroll i quads
          scores[i][j] = add_ABt(scores[i][j], queries[i], key);
#end
#end
          if at + 1 == 2 * min(slice_chunks, depth_chunks - first) { break; }
        }
        if first + slice_chunks >= depth_chunks { break; }
      }

#unroll i quads
      var largest = vec4f(hidden);
#unroll j thread_keys
      let key = j * columns + column;
      scores[i][j] = exponents_of(rows[i], first_key + key, is_present(places[key]), walk.full, scores[i][j]);
      largest = max(largest, scores[i][j]);
#end
      offer_row_max(rows[i], running[i].row_max, largest);
#end
      workgroupBarrier();
#unroll i quads
      running[i] = rescaled(running[i], take_row_max(rows[i]));
#unroll j thread_keys
      let weights = weights_of(scores[i][j], running[i].row_max);
      running[i].row_sum += weights;
      let key = j * columns + column;
      pool[key * weight_line + i * row_threads + row_thread] = kept_weights(rows[i], first_key + key, weights);
#end
#end

      for (var first = 0;; first += value_keys) {
        stage_values(thread, first_key, first);
        for (var key = 0;; key++) {
          var weights = array<vec4f, quads>();
#unroll i quads
          weights[i] = pool[(first + key) * weight_line + i * row_threads + row_thread];
#end
#unroll j thread_chunks
          let at = first_value + 2 * (key * value_chunks + min(j * columns + column, value_chunks - 1));
          let values = Chunk(pool[at], pool[at + 1]);
#unroll i quads
          running[i].weighted[j] = add_AB(running[i].weighted[j], weights[i], values);
#end
#end
          if key + 1 == value_keys { break; }
        }
        workgroupBarrier();
        if first + value_keys == tile_keys { break; }
      }
      if key_tile + 1 == walk.tiles.end { break; }
    }
  }
  end_rows();

#unroll i quads
  pool[column * weight_line + i * row_threads + row_thread] = running[i].row_sum;
#end
  workgroupBarrier();
#unroll i quads
  running[i].row_sum = vec4f();
  for (var other = 0; other < columns; other++) {
    running[i].row_sum += pool[other * weight_line + i * row_threads + row_thread];
  }
  for (var piece = 0; piece < 4 * thread_chunks; piece++) {
    var block = Block();
#unroll j thread_chunks
    if (piece >> 2) == j { block = running[i].weighted[j]; }
#end
    let lane = piece & 3;
    write_state((4 * i + lane) * row_threads + row_thread, (piece >> 2) * columns + column,
                state_of(running[i], block, lane));
  }
#end
}

fn run(workgroup: i32, thread: i32) { for_each_item(workgroup, workgroup, thread); }
