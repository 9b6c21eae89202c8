// Finding the key tiles that are worth a visit, and loading queries, keys and values in chunks.

const head_chunks = (head_dim + chunk_size - 1) / chunk_size;
const depth_chunks = head_chunks + (pe_dim + chunk_size - 1) / chunk_size;

// Consecutive key tiles of one class. An empty range ends the walk.
struct Run {
  keys: Range,
  full: bool,
}

// The stride doubles over empty or full ground and halves elsewhere, so either costs its logarithm.
fn find_run(start: i32) -> Run {
#if is_sparse
  return Run(Range(start, item.keys.end), false);
#else
  var keys = Range(start, start);
  for (var stride = min(1, item.keys.end - start); stride > 0; stride = min(stride, item.keys.end - keys.end)) {
    let found = classify(item.first_head, item.first_head + tile_heads - 1, Range(keys.end, keys.end + stride));
    if found == tile_empty && keys.begin == keys.end {
      keys = Range(keys.end + stride, keys.end + stride);
      stride *= 2;
    } else if found == tile_full && !score_can_hide {
      keys.end += stride;
      stride *= 2;
    } else if stride == 1 && keys.begin == keys.end {
      return Run(Range(keys.begin, keys.begin + 1), found == tile_full);
    } else {
      stride >>= 1;
    }
  }
  return Run(keys, true);
#end
}

// One thread searches for all.
fn next_run(thread: i32, start: i32) -> Run {
  var found = Run();
  if thread == 0 { found = find_run(max(start, item.keys.begin)); }
  let run = agree(thread, vec4i(found.keys.begin, found.keys.end, i32(found.full), 0));
  return Run(Range(run.x, run.y), run.z != 0);
}

// A key's place along the first two axes of the cache. The first is negative if the key is absent: outside the
// sequence, or on an unmapped page.
alias KeyPlace = vec2i;

fn locate_key(position: i32) -> KeyPlace {
  let k_idx = key_at(position);
  let present = (sequence.first_key <= k_idx) & (k_idx < sequence.kv_len) & key_mapped(k_idx);
  return select(KeyPlace(-1, 0), KeyPlace(key_outer(k_idx), key_token(k_idx)), present);
}

fn is_present(place: KeyPlace) -> bool { return place.x >= 0; }
// An absent key reads the first of the cache, so that loads need no branch.
fn cache_place(place: KeyPlace) -> vec3i { return vec3i(max(place.x, 0), place.y, quotient(item.first_head, group)); }

// Padding reads the first query, and nothing comes of it.
fn query_chunk(r: i32, index: i32) -> Chunk {
  let place = select(vec3i(), place_of(r), is_active(r));
#if pe_dim
  if index >= head_chunks { return q_pe_chunk(q_pe_row(place), (index - head_chunks) * chunk_size); }
#end
  return q_chunk(q_row(place), index * chunk_size);
}

// Anything at all for an absent key, whose score is replaced.
fn key_chunk(position: i32, place: KeyPlace, index: i32) -> Chunk {
#if pe_dim
  if index >= head_chunks { return k_pe_chunk(k_pe_row(cache_place(place)), (index - head_chunks) * chunk_size); }
#end
  var chunk = k_chunk(k_row(cache_place(place)), index * chunk_size);
#if has_k_scale
  let k_idx = key_at(position);
#unroll i chunk_size
  chunk[i / 4][i % 4] *= k_scale(item.first_head, k_idx, min(index * chunk_size + i, head_dim - 1));
#end
#end
  return chunk;
}

fn value_chunk(position: i32, place: KeyPlace, index: i32) -> Chunk {
  var chunk = ${values}_chunk(${values}_row(cache_place(place)), index * chunk_size);
#if has_v_scale
  let k_idx = key_at(position);
#unroll i chunk_size
  chunk[i / 4][i % 4] *= v_scale(item.first_head, k_idx, index * chunk_size + i);
#end
#end
  return chunk_if(is_present(place), chunk);
}
