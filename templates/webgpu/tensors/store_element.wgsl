#if is_half
// The other half of the word may belong to another thread, or to the caller.
fn store_${rows}_element(row: i32, i: i32, value: f32) {
  let at = u32(${origin} + row + i * ${step});
  atomicAnd(&${buffer}[at / 2], 0xffff0000u >> (at % 2 * 16));
  atomicOr(&${buffer}[at / 2], pack_${format}(vec2f(value, 0)) << (at % 2 * 16));
}
#else
// Element `i` of a row of 32-bit elements.
fn store_${rows}_word(row: i32, i: i32, bits: u32) { ${buffer}[${origin} + row + i * ${step}] = bits; }
fn store_${rows}_element(row: i32, i: i32, value: f32) { store_${rows}_word(row, i, bitcast<u32>(value)); }
#end
