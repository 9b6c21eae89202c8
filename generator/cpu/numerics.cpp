#include "generator/cpu/numerics.h"

#include <initializer_list>
#include <numbers>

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

}  // namespace

// Both polynomials are minimax fits of 2^x on [-1/2, 1/2], with relative errors of 2e-9 and 9e-8.
Value exp2(const Value& x) {
  const Value bounded = min(129, max(-151, x));  // In this order, a NaN passes through.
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
  const Value exponent = max(x * std::numbers::log2e, -exponent_bias);
  const Value shifted = exponent + biased_shift;
  const Value fraction = exponent - (shifted - biased_shift);
  const Value mantissa =
      polynomial(fraction, {0.00132647272, 0.00967151281, 0.0555073374, 0.240222421, 0.693146978, 1});
  return mantissa * (shifted.bits_as(Scalar::i32) << mantissa_bits).bits_as(Scalar::f32);
}

Scalar storage_of(Format format) {
  if (format == Format::f32) return Scalar::f32;
  return format == Format::f16 || format == Format::bf16 ? Scalar::i16 : Scalar::i8;
}

Value decode(Format format, const Value& stored) {
  switch (format) {
    case Format::f16:
      return from_half_bits(stored);
    case Format::bf16:
      return (stored.zero_extended(Scalar::i32) << 16).bits_as(Scalar::f32);
    case Format::e5m2:
      return from_half_bits(stored.zero_extended(Scalar::i16) << 8);
    // Placed one bit lower in an f16, whose bias is greater by 8, it reads as 1/256 of its value, subnormals included.
    case Format::e4m3:
      return from_half_bits((stored.to(Scalar::i16) << 7) & ~0x4000) * 256;
    default:
      return stored.to(Scalar::f32);
  }
}

Value encode(Format format, const Value& value) {
  if (format == Format::f32) return value;
  if (format == Format::f16) return value.to(Scalar::f16).bits_as(Scalar::i16);
  const Value bits = value.bits_as(Scalar::i32);
  const Value rounded = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
  return select(equal(value, value), rounded, 0x7fc0).to(Scalar::i16);
}

}  // namespace attnjit::cpu
