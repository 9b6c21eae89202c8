#include "generator/cpu/numerics.h"

#include <initializer_list>
#include <numbers>

#include "generator/cpu/mlir/builder.h"
#include "generator/language/scales.h"
#include "generator/problem/signature.h"
#include "support/arithmetic.h"

namespace attnjit::cpu {
namespace {

/// Adding this rounds to an integer, and leaves that integer in the low bits of the sum.
constexpr double rounding_shift = 1.5 * (1 << 23);
constexpr int exponent_bias = 127;
constexpr int mantissa_bits = 23;

/// Highest power first.
Value polynomial(const Value& x, std::initializer_list<double> coefficients) {
  Value sum = *coefficients.begin();
  for (const double* next = coefficients.begin() + 1; next != coefficients.end(); ++next) sum = fma(sum, x, *next);
  return sum;
}

Value power_of_two(const Value& exponent) { return ((exponent + exponent_bias) << mantissa_bits).bits_as(Scalar::f32); }

Value from_half_bits(const Value& bits) { return bits.bits_as(Scalar::f16).to(Scalar::f32); }

Value from_bf16_bits(const Value& bits) {
  if (bits.lanes() != 8) return (bits.zero_extended(Scalar::i32) << 16).bits_as(Scalar::f32);
  // AVX2 broadcasts a load to both halves of a register for free. One shuffle then replaces an extend and a shift.
  const Value words = bits.bits_as(Scalar::i64);
  const Value twice = pick_lanes(words, words, {0, 1, 0, 1}).bits_as(Scalar::i16);
  constexpr int zero = 16;
  return pick_lanes(twice, bits.builder().constant(0, Scalar::i16, twice.lanes()),
                    {zero, 0, zero, 1, zero, 2, zero, 3, zero, 12, zero, 13, zero, 14, zero, 15})
      .bits_as(Scalar::f32);
}

/// A NaN passes through.
Value limited(const Value& x, double least, double most) { return min(most, max(least, x)); }

/// Adding a power of two whose last place is the format's step rounds the magnitude, and leaves the count of steps in
/// the low bits. A count that reaches the next power of two carries into the exponent.
Value quantise_fp8(Format format, const Value& value) {
  const bool e4m3 = format == Format::e4m3;
  const int kept_bits = e4m3 ? 3 : 2;
  const int least_exponent = exponent_bias - (e4m3 ? 6 : 14);
  const Value magnitude = min(abs(value), largest_value(format));
  const Value exponent = max(magnitude.bits_as(Scalar::i32) >> mantissa_bits, least_exponent);
  const Value shift = (exponent + (mantissa_bits - kept_bits)) << mantissa_bits;
  const Value steps = (magnitude + shift.bits_as(Scalar::f32)).bits_as(Scalar::i32) - shift;
  Value code = ((exponent - least_exponent) << kept_bits) + steps;
  if (!e4m3) code = select(abs(value) < infinity, code, 0x7c);
  code = code | ((value.bits_as(Scalar::i32) >> 24) & 0x80);
  return select(equal(value, value), code, 0x7f).to(Scalar::i8);
}

}  // namespace

// Both polynomials are minimax fits of 2^x on [-1/2, 1/2], with relative errors of 2e-9 and 9e-8.
Value exp2(const Value& x) {
  const Value bounded = limited(x, -151, 129);
  const Value shifted = bounded + rounding_shift;
  const Value fraction = bounded - (shifted - rounding_shift);
  const Value whole = (shifted.bits_as(Scalar::i32) << 16) >> 16;
  const Value half = whole >> 1;  // Two factors reach both the subnormals and infinity.
  const Value mantissa =
      polynomial(fraction, {0.000153533621, 0.00133988746, 0.00961843736, 0.0555033247, 0.240226479, 0.693147203, 1});
  return mantissa * power_of_two(half) * power_of_two(whole - half);
}

Value exp_of_negative(const Value& x) {
  constexpr double biased_shift = rounding_shift + exponent_bias;
  const Value exponent = max(-exponent_bias, x * std::numbers::log2e);
  const Value shifted = exponent + biased_shift;
  const Value fraction = exponent - (shifted - biased_shift);
  const Value mantissa =
      polynomial(fraction, {0.00132647272, 0.00967151281, 0.0555073374, 0.240222421, 0.693146978, 1});
  return mantissa * (shifted.bits_as(Scalar::i32) << mantissa_bits).bits_as(Scalar::f32);
}

// A minimax fit in x squared. The limit is where it first rounds to 1.
Value tanh(const Value& x) {
  const Value bounded = limited(x, -8.1081171, 8.1081171);
  const Value square = bounded * bounded;
  const Value odd = bounded * polynomial(square, {1.39620733e-08, 2.10437556e-05, 0.00352193834, 0.134032145, 1});
  return odd / polynomial(square, {8.02389138e-07, 0.000332875643, 0.0259772241, 0.467365384, 1});
}

Scalar storage_of(Format format) {
  if (format == Format::f32) return Scalar::f32;
  return format == Format::f16 || format == Format::bf16 ? Scalar::i16 : Scalar::i8;
}

double unit_of(Format format) { return format == Format::e4m3 ? 256 : 1; }

Value dequantise(Format format, const Value& stored) {
  const Value units = in_units(format, stored);
  return unit_of(format) == 1 ? units : units * unit_of(format);
}

Value in_units(Format format, const Value& stored) {
  switch (format) {
    case Format::f16:
      return from_half_bits(stored);
    case Format::bf16:
      return from_bf16_bits(stored);
    case Format::e5m2:
      return from_half_bits(stored.zero_extended(Scalar::i16) << 8);
    // Placed one bit lower in an f16, whose bias is greater by 8, it reads as 1/256 of its value, subnormals included.
    // The copy of the sign in the exponent is cleared, but for the code of NaN, whose carry sets it.
    case Format::e4m3: {
      const Value shifted = stored.to(Scalar::i16) << 7;
      return from_half_bits(shifted ^ ((shifted + 0x80) & 0x4000));
    }
    default:
      return stored.to(Scalar::f32);
  }
}

Value round_to(Format format, const Value& value) {
  if (format == Format::f32) return value;
  if (format == Format::f16) return value.to(Scalar::f16).bits_as(Scalar::i16);
  const Value bits = value.bits_as(Scalar::i32);
  const Value rounded = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
  return select(equal(value, value), rounded, 0x7fc0).to(Scalar::i16);
}

Value quantise(Format format, const Value& value) {
  if (format == Format::e4m3 || format == Format::e5m2) return quantise_fp8(format, value);
  if (format == Format::i8) {
    const Value number = select(equal(value, value), limited(value, -128, 127), 0);
    return (number + rounding_shift).bits_as(Scalar::i32).to(Scalar::i8);
  }
  const double largest = largest_value(format);
  return round_to(format, select(abs(value) < infinity, limited(value, -largest, largest), value));
}

QuantisedBlock quantise_block(Format format, const Pointer& values) {
  const Value all = values.load(quant_block);
  const Value largest = reduce(abs(all), max);
  const auto scaled_by = [&](const Value& scale) { return all * select(equal(scale, 0), 0, 1 / scale); };
  if (format == Format::q8_0) {
    const Value scale = largest / 127;
    const Value steps = elementwise("math.round", {clamp(scaled_by(scale), -127, 127)});
    return {quantise(Format::f16, scale), steps.to(Scalar::i32).to(Scalar::i8)};
  }
  // The first value of the largest magnitude becomes -8.
  const Value places = all.builder().constant(0, Scalar::i32).ramp(quant_block);
  const Value scale = values[reduce(select(equal(abs(all), largest), places, quant_block - 1), min)] / -8;
  const Value nibbles = clamp(scaled_by(scale) + 8.5, 0, 15).to(Scalar::i32);
  constexpr int half = quant_block / 2;
  const Value low = slice(nibbles, 0, half);
  const Value bytes = (low | (slice(nibbles, half, half) << 4)).to(Scalar::i8);
  return {quantise(Format::f16, scale), bytes};
}

}  // namespace attnjit::cpu
