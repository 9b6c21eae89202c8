#pragma once

#include <string_view>

#include "generator/cpu/scope.h"

namespace attnjit::cpu {

/// How one of `q`, `k`, `v`, `out` and their like lies in memory: rows of elements, found by sequence or page, token
/// and head.
class RowLayout {
 public:
  RowLayout(Kernel& kernel, std::string_view name, Format format);

  Pointer token(const Value& outer, const Value& token) const;
  Pointer head(const Pointer& token, const Value& head) const { return token + head * stride(Axis::Role::head); }
  Pointer row(const Value& outer, const Value& token_index, const Value& head_index) const {
    return head(token(outer, token_index), head_index);
  }
  Scalar element() const;
  Format format() const { return format_; }

  /// Elements from `first`, dequantised to f32. In a block format they must not straddle a half block.
  Value load(const Pointer& row, const Value& first, int lanes) const;
  /// The same before they are multiplied by `unit_of` the format, and by their `block_scale`.
  Value load_unscaled(const Pointer& row, const Value& first, int lanes) const;
  /// The bits of the f16 scale of element `first`, in a block format.
  Value block_scale_bits(const Pointer& row, const Value& first) const;
  /// Elements as they are stored, in a format without blocks.
  Value load_bits(const Pointer& row, const Value& first, int lanes) const;
  /// Words from `first`, each of which holds two 16-bit elements.
  Value load_pairs(const Pointer& row, const Value& first, int lanes) const;
  void store(const Pointer& row, const Value& first, const Value& values) const;
  /// Stores `dim` floats as a whole row of any format, saturating.
  void store_quantised(const Pointer& row, const Pointer& values, int dim) const;
  /// Prefetches a row of `dim` values, or one of `pieces` equal pieces of it. Does nothing if it is not contiguous.
  void prefetch(const Pointer& row, int dim, const Value& piece = 0, int pieces = 1) const;

 private:
  Value stride(Axis::Role role) const;
  Pointer elements(const Pointer& row, const Value& first, int lanes) const;

  Kernel* kernel_;
  int operand_;
  Format format_;
  bool contiguous_;
};

/// One row in memory, with the scale that dequantises it.
class StoredRow {
 public:
  /// `scope` binds all that `scale` reads but `d`.
  StoredRow(const RowLayout& rows, Pointer first, int row_dim, Scope scope, Expr scale);

  /// As f32, times the scales that vary along the row.
  Value load(const Value& first, int lanes) const;
  /// The same without the scale of a block format.
  Value load_without_block_scale(const Value& first, int lanes) const;
  /// A scale of the whole row is left out of `load`, so that it can be applied once to a sum.
  bool has_row_scale() const;
  Value row_scale() const;

  RowLayout layout;
  Pointer elements;
  int dim;

 private:
  Value scaled_along_row(const Value& values, const Value& first) const;

  Scope scope_;
  Expr scale_;
};

}  // namespace attnjit::cpu
