// A sweep of the backward pass, for any head size. Eight threads share each of their rows. Both sides pass through
// workgroup memory a slab at a time, and for the sums the weights take the place of the owned rows.
// Needs: depth_slabs, differentiates, grad_factor, grad_out_chunk, grad_out_row, keeps_products, keeps_values,
// load_owned, owned_tile, packed_slabs, pair_columns, pair_terms, row_terms, rows_of_thread, slab_columns, strips,
// sums_products, sums_values, value_dim, value_slabs, walked_tile.

#include "webgpu/backward/outputs.wgsl"
#include "webgpu/backward/pairs.wgsl"
#if strips
#include "webgpu/backward/scatter.wgsl"
#end

const slab_quads = 8;
const slab_pitch = slab_quads + 1;  // Odd, which spreads a column over the banks.
const row_step = threads / 8;
const_assert slab_columns == 4 * slab_quads && walked_tile <= slab_columns;

var<workgroup> left: array<vec4f, owned_tile * slab_pitch>;
var<workgroup> right: array<vec4f, walked_tile * slab_pitch>;

// A thread's columns of a tile are `column + 8 * j`, and make up one quad of `left` as weights.
alias Pairs = array<vec4f, rows_of_thread>;
// Its quad of a slab, for each of its rows.
alias SlabSums = array<vec4f, rows_of_thread>;

fn stage_right(thread: i32, rows: Packed, first: i32, slab: i32) {
  for (var at = thread; at < walked_tile * slab_quads; at += threads) {
    right[at + (at >> 3)] = load_packed(rows, first + (at >> 3), slab * slab_columns + 4 * (at & 7));
  }
}

fn multiply_ABt(thread: i32, walked: Packed, first: i32, first_slab: i32, slabs: i32) -> Pairs {
  let row = thread >> 3;
  let column = thread & 7;
  var sums = Pairs();
  for (var slab = first_slab; slab < first_slab + slabs; slab++) {
    workgroupBarrier();
#unroll i rows_of_thread
    let r = row + i * row_step;
    left[r * slab_pitch + column] = load_packed(owned_rows(), item.first + r, slab * slab_columns + 4 * column);
#end
    stage_right(thread, walked, first, slab);
    workgroupBarrier();
    for (var quad = 0; quad < slab_quads; quad++) {
      var others = mat4x4f();
#unroll j pair_columns
      others[j] = right[(column + 8 * j) * slab_pitch + quad];
#end
#unroll i rows_of_thread
      sums[i] += left[(row + i * row_step) * slab_pitch + quad] * others;
#end
    }
  }
  return sums;
}

fn put_in_left(thread: i32, quads: Pairs) {
  workgroupBarrier();
#unroll i rows_of_thread
  left[((thread >> 3) + i * row_step) * slab_pitch + (thread & 7)] = quads[i];
#end
}

// Adds the weights in `left` times one slab. Each tile is summed apart, so that a long walk loses less to rounding.
fn add_AB(thread: i32, walked: Packed, first: i32, slab: i32, sums: SlabSums) -> SlabSums {
  workgroupBarrier();
  stage_right(thread, walked, first, slab);
  workgroupBarrier();
  var of_tile = SlabSums();
  for (var column = 0; column < 8; column++) {
    var others = mat4x4f();
#unroll j pair_columns
    others[j] = right[(column + 8 * j) * slab_pitch + (thread & 7)];
#end
#unroll i rows_of_thread
    of_tile[i] += others * left[((thread >> 3) + i * row_step) * slab_pitch + column];
#end
  }
#unroll i rows_of_thread
  of_tile[i] += sums[i];
#end
  return of_tile;
}

#if row_terms
// `left` holds a slab of P·V from element `first`. Times `grad_out`, that is the gradient of `out_scale`.
fn scatter_out_scale(thread: i32, first: i32) {
  for (var part = 0; part < min(slab_columns, value_dim - first); part += walked_tile) {
    for (var at = thread; at < owned_tile * pair_columns; at += threads) {
      let r = quotient(at, pair_columns);
      let column = remainder(at, pair_columns) * chunk_size;
      let d = first + part + column;
      var grad_out = Chunk();
      if is_active(r) && d < value_dim { grad_out = grad_out_chunk(grad_out_row(place_of(r)), d); }
#unroll i chunk_size
      let out = left[r * slab_pitch + ((part + column) >> 2) + i / 4][i % 4];
      let counts = is_active(r) && d + i < value_dim && !is_zero(out);
      put_in_strip(r, column + i, select(0, out * grad_out[i / 4][i % 4], counts), 0);
#end
    }
#unroll term row_terms
    scatter(thread, pair_terms + term, first + part);
#end
  }
}
#end

// Outputs are stored in chunks, and so the sums of a slab of the packed rows go through `left`.
fn write_slab(thread: i32, slab: i32, sums: SlabSums) {
  put_in_left(thread, sums);
  workgroupBarrier();
  let are_products = slab < depth_slabs;
  for (var at = thread; at < item.tokens * 4; at += threads) {
    let r = at >> 2;
    let column = slab * slab_columns + (at & 3) * chunk_size;
    let chunk = Chunk(left[r * slab_pitch + 2 * (at & 3)], left[r * slab_pitch + 2 * (at & 3) + 1]);
    if select(keeps_values, keeps_products, are_products) {
      store_floats(owned_sums(item.head), item.first + r, column, chunk[0]);
      store_floats(owned_sums(item.head), item.first + r, column + 4, chunk[1]);
    } else if are_products {
      store_product_gradients(r, column, chunk * grad_factor());
    } else {
      store_value_gradients(r, column - value_column, chunk);
    }
  }
#if row_terms
  if !are_products { scatter_out_scale(thread, slab * slab_columns - value_column); }
#end
}

var<private> sums: array<SlabSums, packed_slabs>;

fn add_tile(thread: i32, h: i32, first: i32, is_full: bool) {
  let walked = walked_rows(h);
  var scores = multiply_ABt(thread, walked, first, 0, depth_slabs);
  var grads = multiply_ABt(thread, walked, first, depth_slabs, select(0, value_slabs, differentiates));
#unroll i rows_of_thread
  let r = (thread >> 3) + i * row_step;
  let owned = load_owned(item.head, item.first + r);
#unroll j pair_columns
  let column = (thread & 7) + 8 * j;
  let pair = differentiate(owned, item.first + r, h, first + column, is_full, scores[i][j], grads[i][j]);
#if pair_terms
  put_in_strip(r, column, pair.grad_score, scores[i][j]);
#end
  scores[i][j] = pair.weight;
  grads[i][j] = pair.grad_product;
#end
#end
#if sums_values
  put_in_left(thread, scores);
#unroll slab value_slabs
  sums[depth_slabs + slab] = add_AB(thread, walked, first, depth_slabs + slab, sums[depth_slabs + slab]);
#end
#end
#if sums_products
  put_in_left(thread, grads);
#unroll slab depth_slabs
  sums[slab] = add_AB(thread, walked, first, slab, sums[slab]);
#end
#end
#unroll term pair_terms
  scatter(thread, term, first);
#end
}

fn run(workgroup: i32, thread: i32) {
  if !enter_item(workgroup, thread).has_tokens { return; }
  // Both loops test at their ends. lavapipe runs a body with no lane active, and may crash if that is its first pass.
  var walk = next_run(thread, 0);
  if walk.tiles.begin < walk.tiles.end {
    loop {
      for (var visit = walk.tiles.begin * walked_heads;; visit++) {
        let h = item.head * walked_heads + remainder(visit, walked_heads);
        add_tile(thread, h, quotient(visit, walked_heads) * walked_tile, walk.full);
        if visit + 1 == walk.tiles.end * walked_heads { break; }
      }
      walk = next_run(thread, walk.tiles.end);
      if walk.tiles.begin >= walk.tiles.end { break; }
    }
  }
  for (var slab = select(depth_slabs, 0, sums_products); slab < select(depth_slabs, packed_slabs, sums_values); slab++) {
    var of_slab = SlabSums();
#unroll each packed_slabs
    if slab == each { of_slab = sums[each]; }
#end
    write_slab(thread, slab, of_slab);
  }
}
