// One workgroup records the least and the greatest value in one cell of a tensor, and whether the cell is irregular:
// see generator/analysis/mask_analysis.h.

#if reads_floats
fn key_of(value: f32) -> u32 { return ordered(value); }
fn bits_of(key: u32) -> u32 { return bitcast<u32>(from_ordered(key)); }
const lowest_key = ~(sign_bit | infinity_bits);
const one = 0x3f800000u;
#else
fn key_of(value: i32) -> u32 { return u32(value) ^ sign_bit; }
fn bits_of(key: u32) -> u32 { return key ^ sign_bit; }
const lowest_key = 0u;
const one = 1u;
#end

// All three are maxima: the first is of inverted keys.
var<workgroup> fields: array<atomic<u32>, 3>;
var<private> extents: array<i32, rank>;

fn offset_in_cell(index: i32) -> i32 {
  var rest = index;
  var offset = 0;
#unroll i rank
  offset += remainder(rest, extents[rank - 1 - i]) * axes()[rank - 1 - i].stride;
  rest = quotient(rest, extents[rank - 1 - i]);
#end
  return offset;
}

fn run(cell: i32, thread: i32) {
  var rest = cell;
  var corner = 0;
  var elements = 1;
#unroll i rank
  let axis = axes()[rank - 1 - i];
  let cells = ceil_div(axis.extent, axis.cell);
  let first = remainder(rest, cells) * axis.cell;
  rest = quotient(rest, cells);
  corner += first * axis.stride;
  extents[rank - 1 - i] = min(axis.cell, axis.extent - first);
  elements *= extents[rank - 1 - i];
#end

  var found = vec3u(lowest_key, lowest_key, 0);
  for (var index = u32(thread); index < u32(elements); index += u32(threads)) {
    let value = read_source(corner + offset_in_cell(i32(index)));
#if reads_floats
    found = max(found, select(vec3u(~key_of(value), key_of(value), 0), vec3u(0, 0, one), is_nan(value)));
#else
    let descends = value < read_source(corner + offset_in_cell(max(i32(index) - 1, 0)));
    found = max(found, vec3u(~key_of(value), key_of(value), select(0, one, descends)));
#end
  }
  if thread < 3 { atomicStore(&fields[thread], 0); }
  workgroupBarrier();
  atomicMax(&fields[0], found.x);
  atomicMax(&fields[1], found.y);
  atomicMax(&fields[2], found.z);
  workgroupBarrier();
  if thread == 0 {
    workspace[destination() + 3 * cell] = bits_of(~atomicLoad(&fields[0]));
    workspace[destination() + 3 * cell + 1] = bits_of(atomicLoad(&fields[1]));
    workspace[destination() + 3 * cell + 2] = atomicLoad(&fields[2]);
  }
}
