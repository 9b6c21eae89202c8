// Attention for a few rows, which stay in workgroup memory while the cache streams past them into registers.
//
// A tile has one key for each thread. With subgroups, a team of four threads reads its four keys together, so that
// neighbours load neighbouring chunks; every subgroup is at least that wide. For the values, threads form a grid of
// `columns` chunks by groups of keys, whose sums meet only at the end. Loops test at their ends, as in tiled.wgsl.
// Needs: columns, has_dropout, has_teams, key_steps, padded_rows, quads, reads_keys_early, team, tile_keys,
// value_steps.

#include "webgpu/attention/online_softmax.wgsl"
#include "webgpu/for_each_item.wgsl"

const key_groups = threads / columns;
const_assert tile_keys == threads && padded_rows == 4 * quads && value_chunks <= columns;

var<workgroup> queries: array<array<Block, quads>, depth_chunks>;
var<workgroup> places: array<KeyPlace, tile_keys>;
// The weights of each key; at the end, a chunk from each thread.
var<workgroup> pool: array<vec4f, max(quads, 2) * threads>;
// A group of keys sums its weights as it reads them. Dropped ones count too, so with dropout each thread sums its own.
const sum_holders = select(key_groups, threads, has_dropout);
var<workgroup> partial_sums: array<f32, sum_holders>;

fn stage_queries(thread: i32) {
  for (var piece = thread; piece < quads * depth_chunks; piece += threads) {
    let quad = quotient(piece, depth_chunks);
    let index = remainder(piece, depth_chunks);
    queries[index][quad] = query_block(4 * quad, index);
  }
  workgroupBarrier();
}

// Of the key at `position`, which is this thread's.
fn dots_of(position: i32) -> array<vec4f, quads> {
  let member = position & (team - 1);
  var keys = array<KeyPlace, team>();
  var dots = array<array<vec4f, quads>, team>();
#unroll j team
  keys[j] = locate_key(position - member + j);
#end
  for (var first = 0;; first += team * key_steps) {
#unroll step key_steps
    let index = first + step * team + member;
    if depth_chunks % (team * key_steps) == 0 || index < depth_chunks {
      let blocks = queries[index];
#unroll j team
      let chunk = key_chunk(position - member + j, keys[j], index);
#unroll i quads
      dots[j][i] = add_ABt(add_ABt(dots[j][i], blocks[i].low, chunk[0]), blocks[i].high, chunk[1]);
#end
#end
    }
#end
    if first + team * key_steps >= depth_chunks { break; }
  }
#if has_teams
  // Each exchange halves the keys that a thread holds a share of.
  let odd = (member & 1) != 0;
#unroll i quads
  let low = select(dots[0][i], dots[1][i], odd) + subgroupShuffleXor(select(dots[1][i], dots[0][i], odd), 1u);
  let high = select(dots[2][i], dots[3][i], odd) + subgroupShuffleXor(select(dots[3][i], dots[2][i], odd), 1u);
  dots[0][i] = select(low, high, member >= 2) + subgroupShuffleXor(select(high, low, member >= 2), 2u);
#end
#end
  return dots[0];
}

fn run_item(workgroup: i32, thread: i32) {
  let column = remainder(thread, columns);
  let key_group = common_to(columns, quotient(thread, columns));
  begin_rows(thread);
#if reads_keys_early
  // Mesa's software driver crashes if a buffer is first read in one inner loop and again in the next.
  pool[thread] = key_chunk(0, KeyPlace(-1, 0), 0)[0];
#end
  stage_queries(thread);

  var rows: array<Quad, quads>;
#unroll i quads
  rows[i] = make_quad(4 * i + vec4i(0, 1, 2, 3));
#end

  for (var walk = next_run(thread, 0); walk.tiles.begin < walk.tiles.end; walk = next_run(thread, walk.tiles.end)) {
    for (var key_tile = walk.tiles.begin;; key_tile++) {
      let first_key = key_tile * tile_keys;
      carry_before(first_key);
      let place = locate_key(first_key + thread);
      var scores = dots_of(first_key + thread);
#unroll i quads
      scores[i] = exponents_of(rows[i], first_key + thread, is_present(place), walk.full, scores[i]);
      offer_row_max(rows[i], running[i].row_max, scores[i]);
#end
      workgroupBarrier();
      places[thread] = place;
#unroll i quads
      running[i] = rescaled(running[i], take_row_max(rows[i]));
      let weights = weights_of(scores[i], running[i].row_max);
#if has_dropout
      running[i].row_sum += weights;
#end
      pool[i * threads + thread] = kept_weights(rows[i], first_key + thread, weights);
#end
      workgroupBarrier();

      for (var first = 0;; first += key_groups * value_steps) {
#unroll step value_steps
        let key = first + step * key_groups + key_group;
        let values = value_chunk(first_key + key, places[key], min(column, value_chunks - 1));
#unroll i quads
        let weights = pool[i * threads + key];
        if !has_dropout { running[i].row_sum += weights; }
        running[i].weighted[0] = add_AB(running[i].weighted[0], weights, values);
#end
#end
        if first + key_groups * value_steps == tile_keys { break; }
      }
      if key_tile + 1 == walk.tiles.end { break; }
    }
  }
  end_rows();

  for (var r = 0; r < tile_rows; r++) {
    var state = State();
#unroll i quads
    if (r >> 2) == i {
      state = state_of(running[i], running[i].weighted[0], r & 3);
    }
#end
    workgroupBarrier();
    pool[thread] = state.weighted[0];
    pool[threads + thread] = state.weighted[1];
    if has_dropout || column == 0 { partial_sums[select(key_group, thread, has_dropout)] = state.sum; }
    workgroupBarrier();
    if key_group == 0 {
      state.sum = partial_sums[0];
      for (var other = 1; other < sum_holders; other++) { state.sum += partial_sums[other]; }
      for (var other = 1; other < key_groups; other++) {
        state.weighted += Chunk(pool[other * columns + column], pool[threads + other * columns + column]);
      }
      write_state(r, column, state);
    }
  }
}

fn run(workgroup: i32, thread: i32) { for_each_item(workgroup, workgroup, thread); }
