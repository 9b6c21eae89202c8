#include "support/elements.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "support/arithmetic.h"

namespace attnjit {
namespace {

/// A binary floating-point format narrower than f32.
template <class Bits, int MantissaBits, Bits LargestFinite, bool HasInfinity>
struct SmallFloat {
  static constexpr int sign_bit = 1 << (8 * sizeof(Bits) - 1);
  static constexpr int bias = (sign_bit >> (MantissaBits + 1)) - 1;

  static double power_of_two(int exponent) { return std::bit_cast<double>(std::int64_t{exponent + 1023} << 52); }

  static double decode(Bits bits) {
    const int magnitude = bits & (sign_bit - 1);
    const int exponent = std::max(magnitude >> MantissaBits, 1);
    double size = (magnitude - ((exponent - 1) << MantissaBits)) * power_of_two(exponent - bias - MantissaBits);
    if (magnitude > LargestFinite) size = HasInfinity && magnitude == LargestFinite + 1 ? infinity : std::nan("");
    return std::copysign(size, 0.5 - (bits & sign_bit));  // A branch on the sign would be a coin toss.
  }

  static Bits encode(double value) {
    if (std::isnan(value)) return sign_bit - 1;
    const int sign = std::signbit(value) ? sign_bit : 0;
    if (std::isinf(value) && HasInfinity) return static_cast<Bits>(sign | (LargestFinite + 1));
    const double size = std::min(std::abs(value), decode(LargestFinite));
    const int exponent = size == 0 ? 1 : std::max(std::ilogb(size) + bias, 1);
    // A mantissa that rounds up to the next power of two carries into the exponent.
    const auto steps = static_cast<int>(std::nearbyint(size * power_of_two(bias + MantissaBits - exponent)));
    return static_cast<Bits>(sign | (((exponent - 1) << MantissaBits) + steps));
  }
};

template <class T>
struct Integer {
  static double decode(T bits) { return static_cast<double>(bits); }
  static T encode(double value) {
    using Limits = std::numeric_limits<T>;
    if (std::isnan(value)) return 0;
    if (value >= static_cast<double>(Limits::max())) return Limits::max();
    return static_cast<T>(std::nearbyint(std::max(value, static_cast<double>(Limits::min()))));
  }
};

struct Float {
  static double decode(float bits) { return bits; }
  static float encode(double value) {
    return static_cast<float>(std::isfinite(value) ? std::clamp(value, lowest_float, -lowest_float) : value);
  }
};

template <class Visitor>
auto with_codec(DType dtype, const Visitor& visit) {
  switch (dtype) {
    case DType::boolean:
    case DType::u8:
      return visit(Integer<std::uint8_t>());
    case DType::i8:
      return visit(Integer<std::int8_t>());
    case DType::u16:
      return visit(Integer<std::uint16_t>());
    case DType::i16:
      return visit(Integer<std::int16_t>());
    case DType::u32:
      return visit(Integer<std::uint32_t>());
    case DType::i32:
      return visit(Integer<std::int32_t>());
    case DType::u64:
      return visit(Integer<std::uint64_t>());
    case DType::i64:
      return visit(Integer<std::int64_t>());
    case DType::f16:
      return visit(SmallFloat<std::uint16_t, 10, 0x7bff, true>());
    case DType::bf16:
      return visit(SmallFloat<std::uint16_t, 7, 0x7f7f, true>());
    case DType::e4m3:
      return visit(SmallFloat<std::uint8_t, 3, 0x7e, false>());
    case DType::e5m2:
      return visit(SmallFloat<std::uint8_t, 2, 0x7b, true>());
    case DType::f32:
      break;
  }
  return visit(Float());
}

}  // namespace

double read_element(DType dtype, const std::byte* address) {
  double value = 0;
  read_elements(dtype, address, 0, {&value, 1});
  return value;
}

void read_elements(DType dtype, const std::byte* address, std::int64_t step, std::span<double> values) {
  with_codec(dtype, [&](auto codec) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      decltype(codec.encode(0)) bits{};
      std::memcpy(&bits, address + static_cast<std::int64_t>(i) * step, sizeof bits);
      values[i] = codec.decode(bits);
    }
  });
}

void write_element(DType dtype, std::byte* address, double value) {
  with_codec(dtype, [&](auto codec) {
    const auto bits = codec.encode(value);
    std::memcpy(address, &bits, sizeof bits);
  });
}

}  // namespace attnjit
