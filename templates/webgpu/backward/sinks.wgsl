// The gradient of each row's sink is its weight times -delta.
// Needs: lse_element, lse_row, owned_tile, row_terms, sink.

#include "webgpu/backward/packed.wgsl"
#include "webgpu/backward/scatter.wgsl"

fn sink_gradient(r: i32) -> f32 {
  if !is_active(r) { return 0; }
  let lse = lse_element(lse_row(place_of(r)));
  let exponent = sink(item.head, item.first + r) - lse;
  if !is_nan(lse) && (lse < hiding_score || (!is_nan(exponent) && exponent < -100)) { return 0; }
  let delta = from_bits(workspace[statistics_at(item.head, item.first + r) + 1]);
  return select(-exp(min(exponent, 0)) * delta, from_bits(nan_bits), is_nan(exponent));
}

fn run(workgroup: i32, thread: i32) {
  if !enter_item(workgroup, thread).has_active_rows { return; }
  for (var r = thread; r < owned_tile; r += threads) { put_in_strip(r, 0, sink_gradient(r), 0); }
#unroll term row_terms
  scatter(thread, term, 0);
#end
}
