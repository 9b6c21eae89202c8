// The language's arithmetic, which the generated hooks are written in.
//
// WGSL lets a compiler assume that no value is NaN, rejects an infinite constant, and promises few digits of `sin`,
// `cos` and `tanh`. So special values are made and tested by their bits, and those functions are computed here.

const int_max = 0x7fffffffi;
const log2_e = 1.442695041f;
const ln_2 = 0.693147181f;
const sign_bit = 0x80000000u;
const infinity_bits = 0x7f800000u;
const nan_bits = 0x7fc00000u;

fn from_bits(bits: u32) -> f32 { return bitcast<f32>(bits); }
fn is_nan(x: f32) -> bool { return (bitcast<u32>(x) & ~sign_bit) > infinity_bits; }
fn are_numbers(x: f32, y: f32) -> bool { return !(is_nan(x) | is_nan(y)); }
fn min_number(x: f32, y: f32) -> f32 { return select(select(min(x, y), x, is_nan(y)), y, is_nan(x)); }
fn max_number(x: f32, y: f32) -> f32 { return select(select(max(x, y), x, is_nan(y)), y, is_nan(x)); }

// A score that is NaN or +inf becomes `poison`. That stays the greatest of its row, whose output is then made NaN.
const poison = 0x1.fffffep127f;

fn poisoned(x: vec4f) -> vec4f {
  let are_nan = (bitcast<vec4u>(x) & vec4u(~sign_bit)) > vec4u(infinity_bits);
  return select(min(x, vec4f(poison)), vec4f(poison), are_nan);
}

fn unless_poisoned(peak: vec4f, x: vec4f) -> vec4f {
  return select(x, vec4f(from_bits(nan_bits)), peak == vec4f(poison));
}

// Maps floats to unsigned ints of the same order, which atomics can compare.
fn ordered(x: f32) -> u32 { return bitcast<u32>(x) ^ (bitcast<u32>(bitcast<i32>(x) >> 31) | sign_bit); }
fn from_ordered(key: u32) -> f32 { return from_bits(key ^ (bitcast<u32>(bitcast<i32>(~key) >> 31) | sign_bit)); }

// Of a number that is not negative, by a positive one. Unsigned division is the cheaper kind.
fn quotient(x: i32, y: i32) -> i32 { return i32(u32(x) / u32(y)); }
fn remainder(x: i32, y: i32) -> i32 { return i32(u32(x) % u32(y)); }
fn ceil_div(x: i32, y: i32) -> i32 { return i32((u32(x) + u32(y - 1)) / u32(y)); }
fn clamped(index: i32, extent: i32) -> i32 { return max(min(index, extent - 1), 0); }

// Flipping a negative dividend's bits before and after an unsigned division rounds it down.
fn floor_div(x: i32, y: i32) -> i32 {
  if y > 0 { return quotient(x ^ (x >> 31), y) ^ (x >> 31); }
  if y == 0 { return 0; }
  return select(quotient(-x, -y), ~quotient(x - 1, -y), x > 0);
}

fn floor_mod(x: i32, y: i32) -> i32 { return select(x - floor_div(x, y) * y, 0, y == 0); }
fn shift_left(x: i32, count: i32) -> i32 { return x << u32(count & 31); }
fn shift_right(x: i32, count: i32) -> i32 { return x >> u32(count & 31); }
fn to_int(x: f32) -> i32 { return select(select(i32(x), int_max, x >= 2147483648f), 0, is_nan(x)); }

// A GPU's division may miss a whole quotient by a little, which `floor` would turn into a whole step.
fn divide(x: f32, y: f32) -> f32 {
  let whole = round(x / y);
  return select(x / y, whole, whole * y == x);
}

fn power(x: f32, y: f32) -> f32 {
  if y == 0 || x == 1 { return 1; }
  if x < 0 && y != floor(y) { return from_bits(nan_bits); }
  var magnitude = exp2(y * log2(abs(x)));
  if x == 0 { magnitude = select(from_bits(infinity_bits), 0, y > 0); }
  return select(magnitude, -magnitude, x < 0 && fract(y / 2) != 0);
}

fn accurate_tanh(x: f32) -> f32 {
  let square = x * x;
  let series = x + x * square * (-1f / 3 + square * (2f / 15 + square * (-17f / 315 + square * (62f / 2835))));
  return select(1 - 2 / (exp2(2 * log2_e * clamp(x, -10f, 10f)) + 1), series, (square < 0.0625) | is_nan(x));
}

// The fraction of a period that a magnitude above 1/2 leaves, in units of 2^-32. The mantissa is multiplied by the bits
// of 1 / (2 pi) that matter at its exponent, in ints, which no compiler can reassociate.
fn period_fraction(angle: f32) -> u32 {
  var digits = array<u32, 7>(0, 0x28be60db, 0x9391054a, 0x7f09d5f4, 0x7d4d3770, 0x36d8a566, 0x4f10e410);
  let bits = bitcast<u32>(angle) & ~sign_bit;
  let mantissa = (bits & 0x7fffff) | 0x800000;
  let place = max(bits >> 23, 118) - 118;
  let word = place / 32;
  let window = (vec2u(digits[word], digits[word + 1]) << vec2u(place % 32)) |
               ((vec2u(digits[word + 1], digits[word + 2]) >> vec2u(1)) >> vec2u(31 - place % 32));
  return mantissa * window.x + u32(f32(mantissa) * f32(window.y) * 0x1p-32f);
}

fn cos_and_sin(angle: f32) -> vec2f {
  let fraction = period_fraction(angle);
  let quadrant = (fraction + 0x20000000) >> 30;
  let x = select(f32(i32(fraction - (quadrant << 30))) * 1.46291808e-9f, abs(angle), abs(angle) < 0.75);
  let square = x * x;
  var point = vec2f(1);
  point -= square * vec2f(1f / 56, 1f / 72);
  point = 1 - square * vec2f(1f / 30, 1f / 42) * point;
  point = 1 - square * vec2f(1f / 12, 1f / 20) * point;
  point = (1 - square * vec2f(1f / 2, 1f / 6) * point) * vec2f(1, x);
  if abs(angle) >= 0.75 {
    point = select(point, vec2f(-point.y, point.x), (quadrant & 1) != 0);
    point = select(point, -point, (quadrant & 2) != 0);
  }
  point.y = select(point.y, -point.y, angle < 0);
  return select(point, vec2f(from_bits(nan_bits)), (bitcast<u32>(angle) & infinity_bits) == infinity_bits);
}
