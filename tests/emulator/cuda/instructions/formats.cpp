#include "instructions/formats.h"

#include <algorithm>
#include <cfenv>
#include <cmath>
#include <limits>

namespace attnjit::emulator {
namespace {

struct Format {
  int width;
  int mantissa_bits;
  int bias;
  std::uint32_t largest;  ///< The bits of the largest finite value.
};

Format narrow_format(Type type) {
  switch (type.kind) {
    case Type::Kind::bfloat:
      return {16, 7, 127, 0x7F7F};
    case Type::Kind::e4m3:
      return {8, 3, 7, 0x7E};
    case Type::Kind::e5m2:
      return {8, 2, 15, 0x7B};
    default:
      return {16, 10, 15, 0x7BFF};
  }
}

double smallest_normal(Type type) {
  if (type == f64) return std::numeric_limits<double>::min();
  return std::ldexp(1.0, type == f32 ? -126 : 1 - narrow_format(type).bias);
}

void flush_subnormals(Lanes<double>& values, Type type) {
  const double smallest = smallest_normal(type);
  for (double& value : values) value = std::abs(value) < smallest ? std::copysign(0.0, value) : value;
}

bool overflow_is_infinite(bool negative) {
  const int mode = std::fegetround();
  return mode == FE_TONEAREST || mode == (negative ? FE_DOWNWARD : FE_UPWARD);
}

std::uint64_t encode_narrow(double value, Format format, bool keep_finite) {
  const std::uint64_t sign_bit = std::uint64_t{1} << (format.width - 1);
  if (std::isnan(value)) return sign_bit - 1;
  const auto bits = std::bit_cast<std::uint64_t>(value);
  const std::uint64_t sign = (bits >> 63) * sign_bit;
  if (std::isinf(value)) return sign | (format.largest + (keep_finite ? 0 : 1));
  const int exponent = std::max(static_cast<int>(bits >> 52 & 0x7FF) - 1023 + format.bias, 1);
  const auto scale = std::bit_cast<double>(std::int64_t{1023 + format.bias + format.mantissa_bits - exponent} << 52);
  // A mantissa that rounds up to a power of two carries into the exponent.
  const auto steps = static_cast<std::uint32_t>(std::abs(std::nearbyint(value * scale)));
  const std::uint32_t magnitude = ((exponent - 1) << format.mantissa_bits) + steps;
  if (magnitude <= format.largest) return sign | magnitude;
  return sign | (format.largest + (!keep_finite && overflow_is_infinite(sign != 0) ? 1 : 0));
}

}  // namespace

Lanes<double> read_floats(Warp& warp, Operand operand, Type type, int element, bool flush) {
  Lanes<double> values{};
  const auto fill = [&](auto decode) {
    const Lanes<std::uint32_t>& words = warp.lanes<std::uint32_t>(operand);
    for (int lane = 0; lane < warp_size; ++lane) values[lane] = decode(words[lane] >> (element * type.width));
  };
  if (type == f64) {
    values = warp.lanes<double>(operand);
  } else if (type == f32) {
    fill([](std::uint32_t bits) { return std::bit_cast<float>(bits); });
  } else if (type.kind == Type::Kind::ieee) {
    fill([](std::uint32_t bits) { return from_f16(bits); });
  } else if (type.kind == Type::Kind::bfloat) {
    fill([](std::uint32_t bits) { return from_bf16(bits); });
  } else if (type.kind == Type::Kind::e5m2) {
    fill([](std::uint32_t bits) { return from_e5m2(bits); });
  } else {
    fill(from_e4m3);
  }
  if (flush) flush_subnormals(values, type);
  return values;
}

Lanes<std::uint64_t> encode_floats(const Lanes<double>& values, Type type, bool flush, bool keep_finite) {
  Lanes<double> kept = values;
  if (flush) flush_subnormals(kept, type);
  if (type == f64) return std::bit_cast<Lanes<std::uint64_t>>(kept);
  Lanes<std::uint64_t> bits{};
  if (type == f32) {
    for (int lane = 0; lane < warp_size; ++lane)
      bits[lane] = std::bit_cast<std::uint32_t>(static_cast<float>(kept[lane]));
  } else {
    const Format format = narrow_format(type);
    for (int lane = 0; lane < warp_size; ++lane) bits[lane] = encode_narrow(kept[lane], format, keep_finite);
  }
  return bits;
}

}  // namespace attnjit::emulator
