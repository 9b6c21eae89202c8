// The gradients of the owned rows.
// Needs: grad_head_row, grad_rotary_row, grad_value_row, has_grad_head, has_grad_rotary, has_grad_value, rotary_column,
// store_grad_head_chunk, store_grad_rotary_chunk, store_grad_value_chunk, value_dim.

#include "webgpu/backward/packed.wgsl"

// dQ or dK, at a column of the packed rows.
fn store_product_gradients(r: i32, column: i32, sums: Chunk) {
#if has_grad_head
  if column < rotary_column { store_grad_head_chunk(grad_head_row(place_of(r)), column, chunk_if(is_active(r), sums)); }
#end
#if has_grad_rotary
  if rotary_column <= column && column < depth {
    store_grad_rotary_chunk(grad_rotary_row(place_of(r)), column - rotary_column, chunk_if(is_active(r), sums));
  }
#end
}

fn store_value_gradients(r: i32, d: i32, sums: Chunk) {
#if has_grad_value
  if d < value_dim { store_grad_value_chunk(grad_value_row(place_of(r)), d, chunk_if(is_active(r), sums)); }
#end
}
