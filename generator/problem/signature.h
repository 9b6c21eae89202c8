#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "attnjit/tensor.h"
#include "generator/language/definition.h"

namespace attnjit {

/// The sizes that are fixed when a kernel is generated.
struct Geometry {
  int heads = 1;
  int kv_heads = 1;
  int head_dim = 1;  ///< Also the `dim` of a compressor or merge.
  int value_dim = 1;
  int pe_dim = 0;
  int rope_dim = 1;
  int block = 1;
  int top_k = 0;
  int page_size = 0;

  int group() const { return heads / kv_heads; }
  /// The value of one of `Var::heads` ... `Var::block`.
  int operator[](Var dim) const;
  int evaluate(Expr of_dims) const;
};

/// What a plan fixes, beyond the spec.
struct Signature {
  Geometry geometry;
  Format dtype = Format::f32;
  Format k_format = Format::f32;
  Format v_format = Format::f32;
  Format out_format = Format::f32;
  bool flat_page_table = false;
  int merge_rank = 5;  ///< Of `outs`.

  /// The coarsest type among q, k and v, to which the operands of both products may be rounded.
  Format operand_format() const;
};

using KnownDims = std::map<std::string, std::int64_t, std::less<>>;

/// Checks `known` against the spec's own settings, and takes each missing dim from those settings, else from the
/// language's default, else from `fallback`.
Signature make_signature(const Definition& definition, Format dtype, KnownDims known, const KnownDims& fallback = {});

/// Reads the dims and `dtype` off the leading tensors.
Signature infer_signature(const Definition& definition, const Tensors& tensors);

inline constexpr int quant_block = 32;  ///< Values in a block of q8_0 or q4_0.
constexpr bool is_block_format(Format format) { return format == Format::q8_0 || format == Format::q4_0; }
constexpr int block_bytes(Format format) { return format == Format::q8_0 ? 34 : 18; }
/// The extent of the last axis of a tensor that holds `dim` values a row.
constexpr int stored_extent(Format format, int dim) {
  return is_block_format(format) ? dim / quant_block * block_bytes(format) : dim;
}
DType stored_dtype(Format format);
/// Of a tensor of f32, f16 or bf16.
Format float_format(DType dtype);
int stored_bytes(Format format, int dim);

}  // namespace attnjit
