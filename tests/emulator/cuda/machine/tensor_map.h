#pragma once

#include <array>
#include <cstdint>

namespace attnjit::emulator {

/// Where a byte of shared memory is stored under a swizzle `width` bytes wide. A width of 16 means no swizzle.
inline std::uint32_t swizzled(std::uint32_t address, std::uint32_t width) {
  return address ^ ((address >> 3) & (width - 16));
}

/// What this driver keeps in a CUtensorMap. Axes run from the innermost, and those beyond the rank have one element.
struct TensorMap {
  static constexpr int most_axes = 5;
  static constexpr int alignment = 64;
  static constexpr std::uint32_t valid_mark = 0x70614D54;

  std::uint64_t address = 0;
  std::uint64_t unused = 0;  ///< Some callers clear a bit of this word, to work around real drivers.
  std::array<std::uint64_t, most_axes> sizes{1, 1, 1, 1, 1};
  std::array<std::uint64_t, most_axes> strides{};  ///< In bytes.
  std::array<std::uint16_t, most_axes> box{1, 1, 1, 1, 1};
  std::uint16_t rank = 0;
  std::uint16_t swizzle_width = 16;
  bool fills_with_nan = false;
  bool holds_f32 = false;
  std::uint32_t mark = valid_mark;
};

}  // namespace attnjit::emulator
