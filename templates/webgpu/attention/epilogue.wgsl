// The epilogue: from a row's running state to its output, or to the partial result of one split.
//
// The state is the row max, in units of log2, and the sums of its weights and of its weighted values relative to that.
// With `normalize = none`, scores are weights as they are.
// Needs: has_lse, has_max_scores, has_sink, lse_row, out_row, out_scale, partial_memory, sink, state_words,
// store_lse_word, store_out_chunk, uses_softmax, value_dim.

#include "webgpu/work.wgsl"

// Both are finite, since WGSL promises nothing of infinities. A visible score is above the first, and the second lies
// so far below it that its weight is zero.
const initial_row_max = -1.5e38f;
const hidden = select(0f, -2e38f, uses_softmax);

const value_chunks = (value_dim + chunk_size - 1) / chunk_size;

// One chunk of a row's state.
struct State {
  row_max: f32,
  sum: f32,
  weighted: Chunk,
}

fn rescale_factor(before: f32, after: f32) -> f32 { return select(1, exp2(before - after), uses_softmax); }

// In the workspace, a state is the row max, the sum, and then the weighted values.
const_assert state_words == 2 + value_chunks * chunk_size;

fn partial_state(split: i32, r: i32) -> i32 {
  return partial_memory() + (slot_of(split) * tile_rows + r) * state_words;
}

fn write_partial(r: i32, index: i32, state: State) {
  let at = partial_state(item.split, r);
  if index == 0 {
    workspace[at] = bitcast<u32>(state.row_max);
    workspace[at + 1] = bitcast<u32>(state.sum);
  }
#unroll i chunk_size
  workspace[at + 2 + index * chunk_size + i] = bitcast<u32>(state.weighted[i / 4][i % 4]);
#end
}

fn read_partial(split: i32, r: i32, index: i32) -> State {
  let at = partial_state(split, r);
  var state = State(from_bits(workspace[at]), from_bits(workspace[at + 1]), Chunk());
#unroll i chunk_size
  state.weighted[i / 4][i % 4] = from_bits(workspace[at + 2 + index * chunk_size + i]);
#end
  return state;
}

fn joined(a: State, b: State) -> State {
  let row_max = max(a.row_max, b.row_max);
  let factors = vec2f(rescale_factor(a.row_max, row_max), rescale_factor(b.row_max, row_max));
  return State(row_max, dot(vec2f(a.sum, b.sum), factors), a.weighted * factors.x + b.weighted * factors.y);
}

// Chunk `index` of row `r`. The first also writes `lse` and `max_scores`.
fn write_output(r: i32, index: i32, of_keys: State) {
  let row = row_of(r);
  var state = of_keys;
#if has_max_scores
  if index == 0 {
    let largest = bitcast<u32>(unless_poisoned(vec4f(state.row_max), vec4f(state.row_max * ln_2)).x);
    let has_largest = is_active(r) && state.sum > 0;
    store_max_scores_word(max_scores_row(place_of(r)), 0, select(sign_bit | infinity_bits, largest, has_largest));
  }
#end
#if has_sink
  state = joined(state, State(max(poisoned(vec4f(sink(row) * log2_e)).x, hidden), 1, Chunk()));
#end
#if uses_softmax
  state.weighted *= 1 / state.sum;
#end
  let peak = vec4f(state.row_max);
#if has_lse
  if index == 0 {
    let lse = bitcast<u32>(unless_poisoned(peak, (peak + log2(state.sum)) * ln_2).x);
    store_lse_word(lse_row(place_of(r)), 0, select(sign_bit | infinity_bits, lse, is_active(r) && state.sum > 0));
  }
#end
#unroll i chunk_size
  state.weighted[i / 4][i % 4] *= out_scale(row, index * chunk_size + i);
#end
  state.weighted = Chunk(unless_poisoned(peak, state.weighted[0]), unless_poisoned(peak, state.weighted[1]));
  let has_keys = is_active(r) && (!uses_softmax || of_keys.sum > 0);
  store_out_chunk(out_row(place_of(r)), index * chunk_size, chunk_if(has_keys, state.weighted));
}

// Where a row's keys are split, the state waits for the combine step.
fn write_state(r: i32, index: i32, state: State) {
  if r >= item_rows() || index >= value_chunks { return; }
  if item.splits > 1 { write_partial(r, index, state); } else { write_output(r, index, state); }
}
