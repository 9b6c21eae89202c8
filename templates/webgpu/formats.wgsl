// Stored types. Every buffer is bound as 32-bit words, so no device needs `shader-f16`. A decoder reads the low bits of
// its word and ignores the rest. Ints saturate.

fn decode_u8(word: u32) -> i32 { return i32(word & 0xff); }
fn decode_i8(word: u32) -> i32 { return i32(word << 24) >> 24; }
fn decode_u16(word: u32) -> i32 { return i32(word & 0xffff); }
fn decode_i16(word: u32) -> i32 { return i32(word << 16) >> 16; }
fn decode_u32(word: u32) -> i32 { return i32(min(word, u32(int_max))); }
fn decode_i32(word: u32) -> i32 { return i32(word); }
fn decode_u64(low: u32, high: u32) -> i32 { return select(int_max, decode_u32(low), high == 0); }
fn decode_i64(low: u32, high: u32) -> i32 {
  return select(int_max ^ (i32(high) >> 31), i32(low), i32(high) == (i32(low) >> 31));
}

fn decode_f32(word: u32) -> f32 { return from_bits(word); }
fn decode_f16(word: u32) -> f32 { return unpack2x16float(word).x; }
fn decode_bf16(word: u32) -> f32 { return from_bits(word << 16); }
fn decode_e5m2(word: u32) -> f32 { return decode_f16(word << 8); }
fn decode_e4m3(word: u32) -> f32 {
  let bits = word & 0x7f;
  let magnitude = select(from_bits((bits << 20) + (120u << 23)), f32(bits) / 512, bits < 8);
  return select(magnitude, -magnitude, (word & 0x80) != 0);
}

fn decode_f16_pair(word: u32) -> vec2f { return unpack2x16float(word); }
fn decode_bf16_pair(word: u32) -> vec2f { return bitcast<vec2f>(vec2u(word << 16, word & 0xffff0000)); }

// To the nearest, ties to even. `pack2x16float` alone may round toward zero.
fn without_low_bits(pair: vec2f, count: u32) -> vec2u {
  let bits = bitcast<vec2u>(pair);
  let rounded = bits + ((1u << (count - 1)) - 1) + ((bits >> vec2u(count)) & vec2u(1));
  return select(rounded & vec2u(~0u << count), vec2u(0x7fc00000), vec2(is_nan(pair.x), is_nan(pair.y)));
}

fn encode_f16_pair(pair: vec2f) -> u32 { return pack2x16float(bitcast<vec2f>(without_low_bits(pair, 13))); }
fn encode_bf16_pair(pair: vec2f) -> u32 {
  let bits = without_low_bits(pair, 16);
  return (bits.x >> 16) | bits.y;
}

// Eight consecutive elements of a row: the unit of every load and store.
alias Chunk = mat2x4f;

fn chunk_if(condition: bool, chunk: Chunk) -> Chunk {
  return Chunk(select(vec4f(), chunk[0], condition), select(vec4f(), chunk[1], condition));
}
