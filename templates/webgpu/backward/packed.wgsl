// The backward pass's operands in the workspace, as templates/gpu/backward/packed.h describes them.
// Needs: depth_slabs, grain, group, owned_grain, owned_memory, owned_places, owned_sum_memory, owned_sum_slabs,
// owns_keys, packed_is_half, packed_slabs, pe_dim, rotary_column, slab_columns, statistics_memory, walked_grain,
// walked_memory, walked_places.

#include "webgpu/backward/item.wgsl"

const depth = rotary_column + pe_dim;
const value_column = depth_slabs * slab_columns;
const hiding_score = -1e38f;

// One head's rows of one sequence.
struct Packed {
  memory: i32,
  places: i32,
  first: i32,  // Among the rows of all slabs.
}

fn packed_in(memory: i32, places: i32, slabs: i32, head: i32, first_grain: i32) -> Packed {
  return Packed(memory, places, head * slabs * places + first_grain * grain);
}

fn owned_rows() -> Packed { return packed_in(owned_memory(), owned_places(), packed_slabs, item.head, owned_grain()); }

// `h` is the query head, on either side.
fn walked_rows(h: i32) -> Packed {
  let head = select(quotient(h, group), h, owns_keys);
  return packed_in(walked_memory(), walked_places(), packed_slabs, head, walked_grain());
}

fn owned_sums(head: i32) -> Packed {
  return packed_in(owned_sum_memory(), owned_places(), owned_sum_slabs, head, owned_grain());
}

fn element_at(rows: Packed, position: i32, column: i32) -> i32 {
  let row = rows.first + quotient(column, slab_columns) * rows.places + position;
  return row * slab_columns + remainder(column, slab_columns);
}

fn load_floats(rows: Packed, position: i32, column: i32) -> vec4f {
  let at = rows.memory + element_at(rows, position, column);
  return bitcast<vec4f>(vec4u(workspace[at], workspace[at + 1], workspace[at + 2], workspace[at + 3]));
}

fn store_floats(rows: Packed, position: i32, column: i32, quad: vec4f) {
  let at = rows.memory + element_at(rows, position, column);
#unroll i 4
  workspace[at + i] = bitcast<u32>(quad[i]);
#end
}

#if packed_is_half
fn load_packed(rows: Packed, position: i32, column: i32) -> vec4f {
  let at = rows.memory + (element_at(rows, position, column) >> 1);
  return vec4f(unpack_${packed_format}(workspace[at]), unpack_${packed_format}(workspace[at + 1]));
}

fn store_packed(rows: Packed, position: i32, column: i32, quad: vec4f) {
  let at = rows.memory + (element_at(rows, position, column) >> 1);
  workspace[at] = pack_${packed_format}(quad.xy);
  workspace[at + 1] = pack_${packed_format}(quad.zw);
}
#else
fn load_packed(rows: Packed, position: i32, column: i32) -> vec4f { return load_floats(rows, position, column); }
fn store_packed(rows: Packed, position: i32, column: i32, quad: vec4f) { store_floats(rows, position, column, quad); }
#end

// The word of a query's offset, which its delta follows.
fn statistics_at(h: i32, q_idx: i32) -> i32 {
  let places = select(owned_places(), walked_places(), owns_keys);
  return statistics_memory() + 2 * (h * places + select(owned_grain(), walked_grain(), owns_keys) * grain + q_idx);
}
