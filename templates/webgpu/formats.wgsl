// Stored types. Every buffer is bound as 32-bit words, so no device needs `shader-f16`. `dequantise_*` reads the low
// bits of its word and ignores the rest. Ints saturate.

#include "webgpu/basics.wgsl"

fn dequantise_u8(word: u32) -> i32 { return i32(word & 0xff); }
fn dequantise_i8(word: u32) -> i32 { return i32(word << 24) >> 24; }
fn dequantise_u16(word: u32) -> i32 { return i32(word & 0xffff); }
fn dequantise_i16(word: u32) -> i32 { return i32(word << 16) >> 16; }
fn dequantise_u32(word: u32) -> i32 { return i32(min(word, u32(int_max))); }
fn dequantise_i32(word: u32) -> i32 { return i32(word); }
fn dequantise_u64(low: u32, high: u32) -> i32 { return select(int_max, dequantise_u32(low), high == 0); }
fn dequantise_i64(low: u32, high: u32) -> i32 {
  return select(int_max ^ (i32(high) >> 31), i32(low), i32(high) == (i32(low) >> 31));
}

fn dequantise_f32(word: u32) -> f32 { return from_bits(word); }
// `unpack2x16float` may flush subnormals and need not keep infinities, which a block's scale and a mask's bias hold.
fn dequantise_f16(word: u32) -> f32 {
  let bits = word & 0x7fff;
  let widened = (bits << 13) + select(112u << 23, 224u << 23, bits >= 0x7c00);
  return from_bits(select(widened, bitcast<u32>(f32(bits) * 0x1p-24f), bits < 0x400) | ((word << 16) & sign_bit));
}
fn dequantise_bf16(word: u32) -> f32 { return from_bits(word << 16); }
fn dequantise_e5m2(word: u32) -> f32 { return unpack2x16float(word << 8).x; }
fn dequantise_e4m3(word: u32) -> f32 {
  let bits = word & 0x7f;
  let normal = from_bits((bits << 20) + select(120u << 23, 240u << 23, bits == 0x7f));  // That code is NaN.
  let magnitude = select(normal, f32(bits) / 512, bits < 8);
  return select(magnitude, -magnitude, (word & 0x80) != 0);
}

fn unpack_f16(word: u32) -> vec2f { return unpack2x16float(word); }
fn unpack_bf16(word: u32) -> vec2f { return bitcast<vec2f>(vec2u(word << 16, word & 0xffff0000)); }

// To the nearest, ties to even. `pack2x16float` alone may round toward zero.
fn without_low_bits(pair: vec2f, count: u32) -> vec2u {
  let bits = bitcast<vec2u>(pair);
  let rounded = bits + ((1u << (count - 1)) - 1) + ((bits >> vec2u(count)) & vec2u(1));
  return select(rounded & vec2u(~0u << count), vec2u(nan_bits), vec2(is_nan(pair.x), is_nan(pair.y)));
}

// Beyond the largest half, `pack2x16float` may give anything.
fn pack_f16(pair: vec2f) -> u32 {
  let bits = without_low_bits(pair, 13);
  let magnitudes = bits & vec2u(~sign_bit);
  let fits = magnitudes <= vec2u(0x477fe000);
  let special = select(vec2u(0x7c00), vec2u(0x7e00), magnitudes > vec2u(infinity_bits));
  let beyond = select(special | ((bits ^ magnitudes) >> vec2u(16)), vec2u(), fits);
  return pack2x16float(bitcast<vec2f>(select(vec2u(), bits, fits))) | beyond.x | (beyond.y << 16);
}
fn pack_bf16(pair: vec2f) -> u32 {
  let bits = without_low_bits(pair, 16);
  return (bits.x >> 16) | bits.y;
}

// Eight consecutive elements of a row: the unit of every load and store.
alias Chunk = mat2x4f;

fn chunk_if(condition: bool, chunk: Chunk) -> Chunk {
  return Chunk(select(vec4f(), chunk[0], condition), select(vec4f(), chunk[1], condition));
}
