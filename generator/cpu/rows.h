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

  /// Elements from `first`, as f32. In a block format they must not straddle a half block.
  Value load(const Pointer& row, const Value& first, int lanes) const;
  /// The same as they are stored, in a format without blocks.
  Value load_bits(const Pointer& row, const Value& first, int lanes) const;
  /// Words from `first`, each of which holds two 16-bit elements.
  Value load_pairs(const Pointer& row, const Value& first, int lanes) const;
  void copy_pairs(const Pointer& target, const Pointer& row, int dim) const;
  void store(const Pointer& row, const Value& first, const Value& values) const;
  /// Stores `dim` floats as a whole row of any format, saturating.
  void quantise(const Pointer& row, const Pointer& values, int dim) const;
  /// Asks for the cache lines of a row of `dim` values. Does nothing if they are not contiguous.
  void prefetch(const Pointer& row, int dim) const;
  void prefetch_part(const Pointer& row, int dim, const Value& part, int parts) const;

 private:
  Value stride(Axis::Role role) const;
  Pointer elements(const Pointer& row, const Value& first, int lanes) const;
  Value load_from_block(const Pointer& row, const Value& first, int lanes) const;

  Kernel* kernel_;
  int operand_;
  Format format_;
  bool contiguous_;
};

}  // namespace attnjit::cpu
