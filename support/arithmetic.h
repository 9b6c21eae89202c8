#pragma once

#include <cstdint>
#include <limits>

namespace attnjit {

inline constexpr std::int32_t int32_min = std::numeric_limits<std::int32_t>::min();
inline constexpr std::int32_t int32_max = std::numeric_limits<std::int32_t>::max();
inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double lowest_float = std::numeric_limits<float>::lowest();

/// These two compute in 64 bits, whatever they return.
template <class Result = std::int64_t>
constexpr Result ceil_div(std::int64_t value, std::int64_t step) {
  return static_cast<Result>((value + step - 1) / step);
}
template <class Result = std::int64_t>
constexpr Result round_up(std::int64_t value, std::int64_t step) {
  return static_cast<Result>(ceil_div(value, step) * step);
}

/// The largest divisor of `value` that is at most `limit`.
constexpr int largest_divisor(int value, int limit) {
  int divisor = value < limit ? value : limit;
  while (value % divisor != 0) --divisor;
  return divisor;
}

}  // namespace attnjit
