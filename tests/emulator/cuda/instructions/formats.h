#pragma once

#include <bit>
#include <cstdint>

#include "machine/warp.h"

namespace attnjit::emulator {

/// Both read the low 16 bits, without branches, so that loops over lanes vectorise.
inline float from_bf16(std::uint32_t bits) { return std::bit_cast<float>(bits << 16); }

inline float from_f16(std::uint32_t bits) {
  const std::uint32_t magnitude = bits & 0x7FFF;
  const std::uint32_t normal = (magnitude << 13) + (magnitude >= 0x7C00 ? 224U << 23 : 112U << 23);
  const auto subnormal = std::bit_cast<std::uint32_t>(static_cast<float>(static_cast<int>(magnitude)) * 0x1p-24F);
  const std::uint32_t is_subnormal = magnitude < 0x400 ? ~0U : 0;
  return std::bit_cast<float>((subnormal & is_subnormal) | (normal & ~is_subnormal) | (bits & 0x8000) << 16);
}

/// Both read the low 8 bits.
inline float from_e5m2(std::uint32_t bits) { return from_f16(bits << 8); }

inline float from_e4m3(std::uint32_t bits) {
  const std::uint32_t nan = (bits & 0x7F) == 0x7F ? 0x7E00 : 0;
  return from_f16((bits & 0x80) << 8 | (bits & 0x7F) << 7 | nan) * 256;
}

inline float flushed(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return std::bit_cast<float>(bits & ((bits & 0x7F800000) == 0 ? 0x80000000 : ~0U));
}

/// Reductions in global memory flush subnormals, and those in shared memory do not.
inline float add_in_global_memory(float a, float b) { return flushed(flushed(a) + flushed(b)); }

/// Element `element` of an operand of any float type, exactly. `flush` turns subnormals into zeros.
Lanes<double> read_floats(Warp& warp, Operand operand, Type type, int element, bool flush);

/// The bits of one element of any float type, rounded in the host's current mode. `keep_finite` is .satfinite.
Lanes<std::uint64_t> encode_floats(const Lanes<double>& values, Type type, bool flush, bool keep_finite);

}  // namespace attnjit::emulator
