// Copies a tensor into the workspace, densely and as i32 or f32, where reading it takes no binding of its own.

fn run(workgroup: i32, thread: i32) {
  let index = workgroup * threads + thread;
  var rest = index;
  var offset = 0;
#unroll i rank
  let axis = axes()[rank - 1 - i];
  offset += remainder(rest, axis.extent) * axis.stride;
  rest = quotient(rest, axis.extent);
#end
  if rest == 0 { workspace[destination() + index] = bitcast<u32>(read_source(offset)); }
}
