#pragma once

#include "generator/cpu/mlir/value.h"
#include "generator/language/definition.h"

namespace attnjit::cpu {

/// Exact at integers.
Value exp2(const Value& x);
/// For `x <= 0`, in a dozen instructions. Gives exactly 1 at 0, exactly 0 at -inf, and NaN for NaN.
Value exp_of_negative(const Value& x);
/// Within 3e-7 of the truth, relatively, and never beyond 1.
Value tanh(const Value& x);

/// The scalar type in which `format` lies in memory.
Scalar storage_of(Format format);
/// Stored values to f32, for the formats without blocks.
Value dequantise(Format format, const Value& stored);
/// The same as multiples of `unit_of`, which saves a multiplication where a sum can be scaled instead.
Value in_units(Format format, const Value& stored);
double unit_of(Format format);
/// f32 to f32, f16 or bf16.
Value round_to(Format format, const Value& value);
/// f32 to any format without blocks, rounded to nearest even. Finite values saturate.
Value quantise(Format format, const Value& value);

/// 32 values in q8_0 or q4_0, rounded as ggml does.
struct QuantisedBlock {
  Value scale;  ///< The bits of an f16.
  Value bytes;
};
QuantisedBlock quantise_block(Format format, const Pointer& values);

}  // namespace attnjit::cpu
