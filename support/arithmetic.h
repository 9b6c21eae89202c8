#pragma once

#include <cstdint>
#include <limits>

namespace attnjit {

inline constexpr std::int32_t int32_min = std::numeric_limits<std::int32_t>::min();
inline constexpr std::int32_t int32_max = std::numeric_limits<std::int32_t>::max();
inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double lowest_float = std::numeric_limits<float>::lowest();

constexpr std::int64_t ceil_div(std::int64_t value, std::int64_t step) { return (value + step - 1) / step; }
constexpr std::int64_t round_up(std::int64_t value, std::int64_t step) { return ceil_div(value, step) * step; }

/// The largest divisor of `value` that is at most `limit`.
constexpr int largest_divisor(int value, int limit) {
  int divisor = value < limit ? value : limit;
  while (value % divisor != 0) --divisor;
  return divisor;
}

}  // namespace attnjit
