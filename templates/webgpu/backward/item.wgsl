// Work distribution for the backward pass. A workgroup owns a tile of one head of one side: the queries or the keys.
// Needs: item_counts, owned_span, owned_tile, owns_keys, round_number, section_heads, strand_counts.

#include "webgpu/tiling.wgsl"

// Positions count from a sequence's first token to the end of its span, and then through any gap before it. So every
// row of a gradient has one writer.
struct Item {
  strand: vec3i,  // Along the heads, the sequences and the tiles: see generator/kernel/tensor_sums.h.
  head: i32,
  first: i32,   // The position of row 0.
  tokens: i32,  // 0 if there is nothing to do.
  lo: i32,      // The first and the last position that take part. Other rows are written as zeros.
  hi: i32,
}
var<private> item: Item;

// What all threads of a workgroup agree on.
struct Entered {
  has_tokens: bool,
  has_active_rows: bool,
}

// Sets `sequence` and `item`.
fn enter_item(workgroup: i32, thread: i32) -> Entered {
  let counts = vec3i(item_counts()[0], item_counts()[1], item_counts()[2]);
  let strands = vec3i(strand_counts()[0], strand_counts()[1], strand_counts()[2]);
  // The heads of all sequences go in sections, each of which takes its tiles in order.
  let heads = strands.x * strands.y;
  let width = min(heads, section_heads);
  let step = quotient(workgroup, width);
  let own_head = quotient(step, strands.z) * width + remainder(workgroup, width);
  let strand = vec3i(remainder(own_head, strands.x), quotient(own_head, strands.x), remainder(step, strands.z));
  let rounds = (counts + strands - 1) / strands;
  let at = round_number() / vec3i(1, rounds.x, rounds.x * rounds.y) % rounds * strands + strand;
  var exists = own_head < heads && all(at < counts);

  // Under a causal mask, the first keys and the last queries have the most work, and so start first.
  let tile = at.y * counts.z + select(counts.z - 1 - at.z, at.z, owns_keys);
  let number = enter_sequence(select(0, tile, exists), owned_tile);
  let span = owned_span()[1] - owned_span()[0];
  exists = exists && 0 <= number && number < ceil_div(span, owned_tile);
  let first = select(0, number * owned_tile, exists);
  let tokens = select(0, min(span - first, owned_tile), exists);
  item = Item(strand, at.x, first, tokens, max(first, select(0, sequence.first_key, owns_keys)),
              min(first + tokens, select(sequence.q_len, sequence.kv_len, owns_keys)) - 1);
  let agreed = agree(thread, vec4i(tokens, i32(item.lo <= item.hi), 0, 0));
  return Entered(agreed.x > 0, agreed.y != 0);
}

fn is_active(r: i32) -> bool { return (item.lo <= item.first + r) & (item.first + r <= item.hi); }

// Along the outer, token and head axes, for `r` below `item.tokens`.
fn place_of(r: i32) -> vec3i {
  let span = owned_span();
  let token = span[2] + item.first + r;
  return vec3i(sequence.b, select(token - (span[1] - span[0]), token, token < span[1]), item.head);
}
