// The tiles that a work item visits, in order and without the empty ones: the keys of a tile of queries, or the queries
// of a tile of keys. Whoever includes this has the `walked_tiles`, and can `classify_walked` ones.
// Needs: is_sparse, score_can_hide.

#include "webgpu/tiling.wgsl"

// Consecutive tiles of one class. An empty range ends the walk.
struct Run {
  tiles: Range,
  full: bool,
}

// By galloping: the stride doubles after an empty or full range, and halves after any other.
fn find_run(start: i32, end: i32) -> Run {
#if is_sparse
  return Run(Range(start, end), false);
#else
  var tiles = Range(start, start);
  for (var stride = min(1, end - start); stride > 0; stride = min(stride, end - tiles.end)) {
    let found = classify_walked(Range(tiles.end, tiles.end + stride));
    if found == tile_empty && tiles.begin == tiles.end {
      tiles = Range(tiles.end + stride, tiles.end + stride);
      stride *= 2;
    } else if found == tile_full && !score_can_hide {
      tiles.end += stride;
      stride *= 2;
    } else if stride == 1 && tiles.begin == tiles.end {
      return Run(Range(tiles.begin, tiles.begin + 1), found == tile_full);
    } else {
      stride >>= 1;
    }
  }
  return Run(tiles, true);
#end
}

// One thread searches for all.
fn next_run(thread: i32, start: i32) -> Run {
  var found = Run();
  if thread == 0 { found = find_run(max(start, walked_tiles().begin), walked_tiles().end); }
  let run = agree(thread, vec4i(found.tiles.begin, found.tiles.end, i32(found.full), 0));
  return Run(Range(run.x, run.y), run.z != 0);
}
