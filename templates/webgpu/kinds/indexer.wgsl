// A work item is one token and one KV head's group. Lists come out in rising order.
// Needs: group, keep, listed_block, mask, pools_keys, quads, tile_heads, tile_keys, tile_tokens, work_items,
// workgroups.

#include "webgpu/attention/key_scores.wgsl"
#include "webgpu/for_each_item.wgsl"
#include "webgpu/kinds/top_k.wgsl"

const_assert tile_tokens == 1 && tile_heads == group;

// The sum over the group of the scores of this thread's key.
fn total_of(thread: i32, k_idx: i32, place: KeyPlace) -> f32 {
  var totals = vec4f();
  for (var first = 0;; first += 4 * quads) {
    let dots = dots_of(thread, k_idx, place, first);
#unroll i quads
    let numbers = first + 4 * i + vec4i(0, 1, 2, 3);
    totals += select(vec4f(), scores_of(make_quad(numbers), k_idx, dots[i]), numbers < vec4i(group));
#end
    if first + 4 * quads >= group { break; }
  }
  return (totals.x + totals.y) + (totals.z + totals.w);
}

// The rank that this thread's key would give its block alone.
fn rank_key(thread: i32, k_idx: i32, full: bool) -> Rank {
  let place = locate_key(k_idx);
  let level = level_of(total_of(thread, k_idx, place));
  let row = row_of(0);
  let visible = is_present(place) && (full || mask(row, k_idx));
  return rank_of(visible && keep(row, k_idx), select(0, level, visible), quotient(k_idx, listed_block));
}

// The last block so far, which may go on in the next tile. Thread 0 holds it.
var<private> open_block: Rank;

#if pools_keys
var<workgroup> key_ranks: array<Rank, tile_keys>;
var<workgroup> handed_over: Rank;

// Of two parts of one block.
fn pooled(first: Rank, second: Rank) -> Rank {
  return rank_of(is_kept(first | second), max(level_in(first), level_in(second)), index_in(first));
}

// Gives a block that has ended, or none. Thread `i` takes the tile's block `i - 1`.
fn close_block(thread: i32, first_key: i32, key_rank: Rank) -> Rank {
  let first_block = quotient(first_key, listed_block);
  let blocks = quotient(first_key + (tile_keys - 1), listed_block) - first_block + 1;
  var rank = open_block;
  key_ranks[thread] = key_rank;
  if thread == 0 && index_in(open_block) == first_block {
    key_ranks[0] = pooled(key_rank, open_block);
    rank = Rank();
  }
  workgroupBarrier();
  if 0 < thread && thread <= blocks {
    let begin = (first_block + thread - 1) * listed_block - first_key;
    rank = key_ranks[max(begin, 0)];
    for (var key = max(begin, 0) + 1; key < min(begin + listed_block, tile_keys); key++) {
      rank = pooled(rank, key_ranks[key]);
    }
  }
  if thread == blocks { handed_over = rank; }
  workgroupBarrier();
  if thread == 0 { open_block = handed_over; }
  return select(Rank(), rank, thread < blocks);
}
#else
fn close_block(thread: i32, first_key: i32, key_rank: Rank) -> Rank { return key_rank; }
#end

fn run_item(workgroup: i32, thread: i32) {
  begin_selection(workgroup);
  open_block = Rank();
  for (var walk = next_run(thread, 0); walk.tiles.begin < walk.tiles.end; walk = next_run(thread, walk.tiles.end)) {
    for (var key_tile = walk.tiles.begin;; key_tile++) {
      let first_key = key_tile * tile_keys;
      offer(thread, close_block(thread, first_key, rank_key(thread, first_key + thread, walk.full)));
      if key_tile + 1 == walk.tiles.end { break; }
    }
  }
  offer_last(thread, open_block);
  if item.splits > 1 { write_split(thread); } else { write_list(thread); }
  storageBarrier();
}

fn run(workgroup: i32, thread: i32) {
  for (var index = workgroup; index < work_items(); index += workgroups()) { for_each_item(workgroup, index, thread); }
}
