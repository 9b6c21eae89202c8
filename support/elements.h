#pragma once

#include <cstddef>
#include <span>

#include "attnjit/tensor.h"

namespace attnjit {

constexpr bool is_float(DType dtype) { return dtype >= DType::f16; }
constexpr bool is_signed(DType dtype) {
  return dtype == DType::i8 || dtype == DType::i16 || dtype == DType::i32 || dtype == DType::i64;
}

/// One element in host memory, at any alignment.
double read_element(DType dtype, const std::byte* address);
/// As many as `values` holds, `step` bytes apart.
void read_elements(DType dtype, const std::byte* address, std::int64_t step, std::span<double> values);

/// Rounds to nearest, ties to even. Finite values beyond the type's range saturate.
void write_element(DType dtype, std::byte* address, double value);

}  // namespace attnjit
