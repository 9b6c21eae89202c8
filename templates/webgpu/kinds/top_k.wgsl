// The greatest `top_k` of a stream of distinct ranks, in the order of their arrival.
//
// Ranks that reach a threshold gather in a buffer. When they have about doubled, a radix select cuts them back and
// raises the threshold. Workgroup memory is too small for the buffer, so it lies in the workspace; to bound that, a
// fixed number of workgroups take the work items in turn. All threads call the functions that take `thread` together.
// Needs: block_memory, buffered_ranks, group, has_scores, indices_row, partial_memory, scores_row, state_words,
// store_indices_word, store_scores_word, top_k.

#include "webgpu/work.wgsl"

// 64 bits, the high word first. From the top: whether a block of keys is kept, the level of its total, and its index
// reversed, so that ties go to the lower one. Levels order as the totals do, and level 0 is for no visible key.
alias Rank = vec2u;

fn level_of(total: f32) -> u32 {
  let level = ordered(total);
  return select(max(level, 1), sign_bit, level == ~sign_bit);  // The two zeros tie.
}

fn rank_of(kept: bool, level: u32, index: i32) -> Rank {
  return Rank((u32(kept) << 31) | (level >> 1), (level << 31) | u32(int_max - index));
}

fn is_kept(rank: Rank) -> bool { return rank.x >= sign_bit; }
fn level_in(rank: Rank) -> u32 { return (rank.x << 1) | (rank.y >> 31); }
fn index_in(rank: Rank) -> i32 { return i32(~rank.y) & int_max; }
fn reaches(rank: Rank, bar: Rank) -> bool { return select(rank.x > bar.x, rank.y >= bar.y, rank.x == bar.x); }

fn read_rank(ranks: i32, i: i32) -> Rank { return Rank(workspace[ranks + 2 * i], workspace[ranks + 2 * i + 1]); }
fn write_rank(ranks: i32, i: i32, rank: Rank) {
  workspace[ranks + 2 * i] = rank.x;
  workspace[ranks + 2 * i + 1] = rank.y;
}

struct Selection {
  ranks: i32,
  count: i32,
  threshold: Rank,
}
var<private> best: Selection;

var<workgroup> votes: array<atomic<u32>, threads / 32>;
var<workgroup> histogram: array<atomic<i32>, 256>;

fn begin_selection(workgroup: i32) {
  best = Selection(block_memory() + workgroup * 2 * buffered_ranks, 0, rank_of(false, 1, int_max));
}

// Appends, in the order of the threads, the ranks that reach the threshold. Returns the new count.
fn gather(thread: i32, rank: Rank) -> i32 {
  let wanted = reaches(rank, best.threshold);
  let bit = 1u << u32(thread & 31);
  if wanted { atomicOr(&votes[thread >> 5], bit); } else { atomicAnd(&votes[thread >> 5], ~bit); }
  workgroupBarrier();
  var place = best.count;
  for (var word = 0; word < threads / 32; word++) {
    let voted = atomicLoad(&votes[word]);
    if word == (thread >> 5) { place = best.count + i32(countOneBits(voted & (bit - 1))); }
    best.count += i32(countOneBits(voted));
  }
  if wanted { write_rank(best.ranks, place, rank); }
  return agree(thread, vec4i(best.count)).x;
}

// Finds, a byte at a time, a value that exactly `top_k` of the buffer's ranks reach.
fn find_threshold(thread: i32) -> Rank {
  var prefix = Rank();
  var known = Rank();
  var wanted = top_k;  // Of the ranks that have this prefix.
  for (var byte = 0u; byte < 8; byte++) {
    let shift = 24 - 8 * (byte & 3);
    for (var digit = thread; digit < 256; digit += threads) { atomicStore(&histogram[digit], 0); }
    workgroupBarrier();
    for (var i = thread; i < best.count; i += threads) {
      let rank = read_rank(best.ranks, i);
      if all((rank & known) == prefix) { atomicAdd(&histogram[(select(rank.x, rank.y, byte >= 4) >> shift) & 255], 1); }
    }
    workgroupBarrier();
    var found = vec4i();
    if thread == 0 {
      var digit = 255;
      for (; digit > 0 && atomicLoad(&histogram[digit]) < wanted; digit--) { wanted -= atomicLoad(&histogram[digit]); }
      found = vec4i(digit, atomicLoad(&histogram[digit]) - wanted, 0, 0);
    }
    let digit_and_excess = agree(thread, found);
    let unit = select(Rank(1u << shift, 0), Rank(0, 1u << shift), byte >= 4);
    prefix |= unit * u32(digit_and_excess.x);
    known |= unit * 255;
    if digit_and_excess.y == 0 { break; }
  }
  return prefix;
}

// One rank from each thread. If more than `most` have then gathered, only the best `top_k` stay.
fn offer_within(thread: i32, rank: Rank, most: i32) {
  let count = gather(thread, rank);
  if count <= most { return; }
  storageBarrier();
  best.threshold = find_threshold(thread);
  best.count = 0;
  for (var first = 0; first < count; first += threads) {
    let gathered = select(Rank(), read_rank(best.ranks, min(first + thread, count - 1)), first + thread < count);
    storageBarrier();
    gather(thread, gathered);
  }
}

fn offer(thread: i32, rank: Rank) { offer_within(thread, rank, buffered_ranks - threads); }

fn offer_last(thread: i32, rank: Rank) {
  offer_within(thread, rank, top_k);
  storageBarrier();
}

// Where a row's keys are split, each split leaves its count and then its ranks.
const_assert state_words > 2 * top_k;

fn split_state(split: i32) -> i32 {
  return partial_memory() + slot_of(split) * state_words;
}

fn write_split(thread: i32) {
  let state = split_state(item.split);
  if thread == 0 { workspace[state] = u32(best.count); }
  for (var i = thread; i < best.count; i += threads) { write_rank(state + 1, i, read_rank(best.ranks, i)); }
}

fn write_list(thread: i32) {
  let place = vec3i(place_of(0).xy, quotient(item.first_head, group));
  for (var i = thread; i < top_k; i += threads) {
    let rank = read_rank(best.ranks, i);
    store_indices_word(indices_row(place), i, u32(select(-1, index_in(rank), i < best.count)));
#if has_scores
    let total = bitcast<u32>(from_ordered(level_in(rank)));
    store_scores_word(scores_row(place), i, select(sign_bit | infinity_bits, total, i < best.count));
#end
  }
}
