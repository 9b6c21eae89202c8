// Attention for a few rows, which stay in workgroup memory while the cache streams past them into registers.
//
// A tile has one key for each thread. With subgroups, a team of four threads reads its four keys together, so that
// neighbours load neighbouring chunks; every subgroup is at least that wide. For the values, threads form a grid of
// `columns` chunks by groups of keys, whose sums meet only at the end. Loops test at their ends, as in tiled.wgsl.

const key_groups = threads / columns;
const_assert tile_keys == threads && padded_rows == 4 * quads && value_chunks <= columns;

var<workgroup> queries: array<array<Block, quads>, depth_chunks>;
var<workgroup> places: array<KeyPlace, tile_keys>;
// The weights of each key; at the end, a chunk from each thread.
var<workgroup> pool: array<vec4f, max(quads, 2) * threads>;
var<workgroup> group_sums: array<f32, key_groups>;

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
      dots[j][i] = add_dots(add_dots(dots[j][i], blocks[i].low, chunk[0]), blocks[i].high, chunk[1]);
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

fn run(workgroup: i32, thread: i32) {
  if enter_work_item(workgroup, thread) == 0 { return; }
  let column = remainder(thread, columns);
  let key_group = common_to(columns, quotient(thread, columns));
  reset_references(thread);
#if reads_keys_early
  // Mesa's software driver crashes if a buffer is first read in one inner loop and again in the next.
  pool[thread] = key_chunk(0, KeyPlace(-1, 0), 0)[0];
#end
  stage_queries(thread);

  var rows: array<Quad, quads>;
  var references: array<vec4f, quads>;
  var sums: array<vec4f, quads>;  // Over this group's keys.
  var weighted: array<Block, quads>;
#if carries_sums
  var total_references: array<vec4f, quads>;
  var total_sums: array<vec4f, quads>;
  var totals: array<Block, quads>;
  var earlier_key = int_max;
#unroll i quads
  total_references[i] = vec4f(initial_reference);
#end
#end
#unroll i quads
  rows[i] = make_quad(4 * i + vec4i(0, 1, 2, 3));
  references[i] = vec4f(initial_reference);
#end

  for (var walk = next_run(thread, 0); walk.keys.begin < walk.keys.end; walk = next_run(thread, walk.keys.end)) {
    for (var key_tile = walk.keys.begin;; key_tile++) {
      let first_key = key_tile * tile_keys;
#if carries_sums
      if is_carry_due(earlier_key, first_key) {
#unroll i quads
        let factors = corrections(total_references[i], references[i]);
        total_references[i] = references[i];
        total_sums[i] = total_sums[i] * factors + sums[i];
        sums[i] = vec4f();
        totals[i] = carried(totals[i], factors, weighted[i]);
        weighted[i] = Block();
#end
      }
      earlier_key = first_key;
#end
      let place = locate_key(first_key + thread);
      var scores = dots_of(first_key + thread);
#unroll i quads
      scores[i] = exponents_of(rows[i], first_key + thread, is_present(place), walk.full, scores[i]);
      offer_references(rows[i], references[i], scores[i]);
#end
      workgroupBarrier();
      places[thread] = place;
#unroll i quads
      let before = references[i];
      references[i] = take_references(rows[i]);
      let factors = corrections(before, references[i]);
      sums[i] *= factors;
      weighted[i] = scale_rows(weighted[i], factors);
      pool[i * threads + thread] = weights_of(scores[i], references[i]);
#end
      workgroupBarrier();

      for (var first = 0;; first += key_groups * value_steps) {
#unroll step value_steps
        let key = first + step * key_groups + key_group;
        let values = value_chunk(first_key + key, places[key], min(column, value_chunks - 1));
#unroll i quads
        let weights = pool[i * threads + key];
        sums[i] += weights;
        weighted[i] = add_weighted(weighted[i], weights, values);
#end
#end
        if first + key_groups * value_steps == tile_keys { break; }
      }
      if key_tile + 1 == walk.keys.end { break; }
    }
  }
#if carries_sums
#unroll i quads
  let factors = corrections(total_references[i], references[i]);
  sums[i] += total_sums[i] * factors;
  weighted[i] = carried(totals[i], factors, weighted[i]);
#end
#end

  for (var r = 0; r < tile_rows; r++) {
    var state = State();
#unroll i quads
    if (r >> 2) == i {
      state = State(component(references[i], r & 3), component(sums[i], r & 3), chunk_of(weighted[i], r & 3));
    }
#end
    workgroupBarrier();
    pool[thread] = state.weighted[0];
    pool[threads + thread] = state.weighted[1];
    if column == 0 { group_sums[key_group] = state.sum; }
    workgroupBarrier();
    if key_group == 0 {
      for (var other = 1; other < key_groups; other++) {
        state.sum += group_sums[other];
        state.weighted += Chunk(pool[other * columns + column], pool[threads + other * columns + column]);
      }
      write_state(r, column, state);
    }
  }
}
