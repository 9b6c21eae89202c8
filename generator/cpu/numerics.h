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
Value decode(Format format, const Value& stored);
/// f32 to f32, f16 or bf16.
Value encode(Format format, const Value& value);
/// f32 to any format without blocks, rounded to nearest even. Finite values saturate.
Value encode_saturating(Format format, const Value& value);

/// ggml's rounding of 32 values.
struct EncodedBlock {
  Value scale;  ///< The bits of an f16.
  Value bytes;
};
EncodedBlock encode_block(Format format, const Pointer& values);

}  // namespace attnjit::cpu
