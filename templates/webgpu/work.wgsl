// Work distribution for a workgroup that owns a tile of query rows, and walks their keys or one split of them. Under
// GQA a tile packs the heads that share a KV head.
// Needs: classify_tile, fixed_split_tiles, heads, is_batch_invariant, is_scheduled, is_sparse, least_span, list_length,
// listed_begin, listed_block, listed_end, load_row, most_span, Row, schedule_fields, schedule_memory, step_tiles,
// tile_heads, tile_keys, tile_tokens, token_tiles.

#include "webgpu/tile_walk.wgsl"

const tile_rows = tile_tokens * tile_heads;
const head_tiles = heads / tile_heads;

// Up to `tile_tokens` tokens of `sequence`.
struct TokenTile {
  tokens: i32,       // Within the sequence's span; 0 if there is nothing to do.
  first_query: i32,  // Negative in a gap before the first sequence.
}
var<private> tile: TokenTile;

fn enter_token_tile(index: i32) { enter_numbered_tile(enter_sequence(index, tile_tokens)); }

// Of `sequence`.
fn enter_numbered_tile(number: i32) {
  let span = sequence.span_end - sequence.span_begin;
  let length = select(span, sequence.q_len, is_batch_invariant);
  let exists = least_span() <= length && length <= most_span() && 0 <= number && number < ceil_div(span, tile_tokens);
  let skipped = select(0, number * tile_tokens, exists);
  tile = TokenTile(select(0, min(span - skipped, tile_tokens), exists),
                   sequence.span_begin - sequence.q_offset + skipped);
}

fn tile_queries() -> vec2i {
  return vec2i(max(tile.first_query, 0), min(tile.first_query + tile.tokens, sequence.q_len) - 1);
}

// Key tiles are cut from a range of positions. Under `sparse` a tile of rows has one token, and these are in its list.
#if is_sparse
// An entry has this many positions: a constant, unless a block could dwarf the sequence.
fn entry_positions() -> i32 {
  return select(clamp(sequence.kv_len - sequence.first_key, 1, listed_block), listed_block, listed_block <= 1024);
}

fn all_positions() -> vec2i {
  return vec2i(0, min(list_length(), quotient(int_max, entry_positions())) * entry_positions());
}

// Negative where the list has no key.
fn key_at(position: i32) -> i32 {
  let entry = quotient(position, entry_positions());
  let offset = remainder(position, entry_positions());
  let begin = listed_begin(item.first_head, tile.first_query, entry);
  let end = listed_end(item.first_head, tile.first_query, entry);
  return select(-1, begin + offset, (entry < list_length()) & (offset < end - begin));
}
#else
fn all_positions() -> vec2i { return vec2i(sequence.first_key, sequence.kv_len); }
fn key_at(position: i32) -> i32 { return position; }
#end

fn all_key_tiles() -> Range {
  let begin = quotient(all_positions().x, tile_keys);
  let has_pairs = tile_queries().x <= tile_queries().y && sequence.first_key < sequence.kv_len;
  return Range(begin, select(begin, ceil_div(all_positions().y, tile_keys), has_pairs));
}

// By the mask alone: keys that are outside the sequence or unmapped are hidden where they are located.
fn classify(h_lo: i32, h_hi: i32, keys: Range) -> i32 {
#if is_sparse
  return tile_partial;
#else
  let k_lo = max(keys.begin * tile_keys, sequence.first_key);
  let k_hi = i32(min(u32(keys.end) * u32(tile_keys), u32(sequence.kv_len))) - 1;
  return classify_tile(h_lo, h_hi, tile_queries().x, tile_queries().y, k_lo, k_hi);
#end
}

// The fields that the schedule step records of each token tile. Their work lies end to end on a line: see
// schedule.wgsl. Tile -1 has the end of that line as its start, and the length of a load.
const start_field = 0;
const length_field = 1;
const first_slot_field = 2;  // Among the partial results, if there are several splits of a fixed length.
const begin_tile_field = 3;
const key_tiles_field = 4;
const_assert key_tiles_field + 1 == schedule_fields;

fn scheduled(token_tile: i32, field: i32) -> i32 {
  return i32(workspace[schedule_memory() + (token_tile + 1) * schedule_fields + field]);
}

// A workgroup's heads of `tile`, and its share of the keys.
struct WorkItem {
  first_head: i32,
  split: i32,
  splits: i32,
  first_slot: i32,
  keys: Range,
  next_step: i32,  // On the line, if the load goes on.
}
var<private> item: WorkItem;

fn walked_tiles() -> Range { return item.keys; }
fn classify_walked(keys: Range) -> i32 { return classify(item.first_head, item.first_head + tile_heads - 1, keys); }

fn share_of(length: i32, split: i32, splits: i32) -> i32 {
  return quotient(length, splits) * split + quotient(remainder(length, splits) * split, splits);
}

fn token_tile_at(step: i32) -> i32 {
  var index = 0;
  for (var end = token_tiles(); index + 1 < end;) {
    let middle = index + ((end - index) >> 1);
    if scheduled(middle, start_field) <= step { index = middle; } else { end = middle; }
  }
  return index;
}

// `assign_split` sets `item`, and returns its token tile. `slot_of` places one of its splits among the partial results.
#if fixed_split_tiles
fn assign_split(workgroup: i32, next_step: i32) -> i32 {
  let step = quotient(workgroup, head_tiles);
  let index = token_tile_at(step);
  item.split = step - scheduled(index, start_field);
  item.splits = scheduled(index, length_field);
  item.first_slot = scheduled(index, first_slot_field);
  let begin = scheduled(index, begin_tile_field);
  let tiles = scheduled(index, key_tiles_field);
  item.keys =
      Range(begin + share_of(tiles, item.split, item.splits), begin + share_of(tiles, item.split + 1, item.splits));
  return index;
}

fn slot_of(split: i32) -> i32 { return (item.first_slot + split) * head_tiles + quotient(item.first_head, tile_heads); }
#else
// The line is repeated for each head tile. This takes the part of the load that belongs to the tile at `next_step`.
fn assign_split(load: i32, next_step: i32) -> i32 {
  let line = scheduled(-1, start_field);
  let length = scheduled(-1, length_field);
  let begin = load * length;
  let end = min(begin + length, line * head_tiles);
  let step = max(begin, next_step);
  let index = token_tile_at(remainder(step, line));
  let keys_begin = step - remainder(step, line) + scheduled(index, start_field) + 1;
  let keys_end = keys_begin + scheduled(index, length_field) - 1;
  let first_load = quotient(min(keys_begin, keys_end - 1), length);
  let splits = select(0, quotient(keys_end - 1, length) - first_load + 1, step < end && first_load <= load);
  let first_tile = scheduled(index, begin_tile_field);
  let end_tile = min((min(end, keys_end) - keys_begin) * step_tiles(), scheduled(index, key_tiles_field));
  let keys = Range(first_tile + max(begin - keys_begin, 0) * step_tiles(), first_tile + end_tile);
  item = WorkItem(quotient(step, line) * tile_heads, max(load - first_load, 0), splits, 2 * first_load, keys,
                  select(0, keys_end, keys_end < end));
  return index;
}

// A load has one for each of its ends.
fn slot_of(split: i32) -> i32 { return item.first_slot + 2 * split + i32(split == 0); }
#end

// What all threads of a workgroup agree on. With no `splits`, it has nothing to do.
struct Entered {
  splits: i32,
  split: i32,
  next_step: i32,  // If this is not 0, another item follows.
}

// Sets `sequence`, `tile` and `item`. A workgroup's first item has a `next_step` of 0.
fn enter_work_item(workgroup: i32, thread: i32, next_step: i32) -> Entered {
  item = WorkItem(remainder(workgroup, head_tiles) * tile_heads, 0, 1, 0, Range(0, int_max), 0);
  // The last tiles see the most keys, so they start first.
  var index = token_tiles() - 1 - quotient(workgroup, head_tiles);
  if is_scheduled() != 0 { index = assign_split(workgroup, next_step); }
  enter_token_tile(index);
  item.keys = Range(max(item.keys.begin, all_key_tiles().begin), min(item.keys.end, all_key_tiles().end));
  let splits = select(0, item.splits, item.split < item.splits && tile.tokens > 0);
  let agreed = agree(thread, vec4i(splits, item.split, item.next_step, 0));
  return Entered(agreed.x, agreed.y, agreed.z);
}

// Row `r` is token `r / tile_heads` and head `r % tile_heads` of the work item.
fn item_rows() -> i32 { return tile.tokens * tile_heads; }
fn head_of(r: i32) -> i32 { return item.first_head + remainder(r, tile_heads); }
fn query_of(r: i32) -> i32 { return tile.first_query + quotient(r, tile_heads); }
fn row_of(r: i32) -> Row { return load_row(head_of(r), query_of(r)); }
// Along the outer, token and head axes of `q` and `out`.
fn place_of(r: i32) -> vec3i { return vec3i(sequence.b, sequence.q_offset + query_of(r), head_of(r)); }
// Other rows are padding, and are written as zeros.
fn is_active(r: i32) -> bool { return (r < item_rows()) & (u32(query_of(r)) < u32(sequence.q_len)); }
