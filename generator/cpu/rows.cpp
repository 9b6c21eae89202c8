#include "generator/cpu/rows.h"

#include "generator/cpu/numerics.h"

namespace attnjit::cpu {

using Role = Axis::Role;

constexpr int scale_bytes = 2;  ///< At the start of a block.

RowLayout::RowLayout(Kernel& kernel, std::string_view name, Format format)
    : kernel_(&kernel),
      operand_(kernel.problem().index_of(name)),
      format_(format),
      contiguous_(kernel.problem().operand(name).stride_class == StrideClass::aligned) {}

Scalar RowLayout::element() const { return storage_of(format_); }

Value RowLayout::stride(Role role) const {
  const int axis = kernel_->problem().operand(operand_).axis_of(role);
  return axis < 0 ? kernel_->constant(0, Scalar::i64) : kernel_->size(Size::stride(operand_, axis));
}

Pointer RowLayout::token(const Value& outer, const Value& token) const {
  const Value skipped = outer * stride(Role::outer);
  return kernel_->tensor(operand_) + (skipped + token * stride(Role::token));
}

Pointer RowLayout::elements(const Pointer& row, const Value& first, int lanes) const {
  return contiguous_ ? row + first : row + kernel_->coerce(first, {}).ramp(lanes) * stride(Role::element);
}

Value RowLayout::load(const Pointer& row, const Value& first, int lanes) const {
  if (!is_block_format(format_)) return dequantise(format_, load_bits(row, first, lanes));
  return load_unscaled(row, first, lanes) * dequantise(Format::f16, block_scale_bits(row, first).broadcast(lanes));
}

Value RowLayout::load_bits(const Pointer& row, const Value& first, int lanes) const {
  return elements(row, first, lanes).load(lanes);
}

Value RowLayout::load_pairs(const Pointer& row, const Value& first, int lanes) const {
  return contiguous_ ? (row.as(Scalar::f32) + first).load(lanes)
                     : load_bits(row, first * 2, 2 * lanes).bits_as(Scalar::f32);
}

Value RowLayout::block_scale_bits(const Pointer& row, const Value& first) const {
  const Value block = first / quant_block * block_bytes(format_);
  if (contiguous_) return (row + block).as(Scalar::i16).load();
  const auto byte = [&](int index) { return elements(row, block + index, 1).load().zero_extended(Scalar::i16); };
  const Value low = byte(0);
  return low | byte(1) << 8;
}

Value RowLayout::load_unscaled(const Pointer& row, const Value& first, int lanes) const {
  if (!is_block_format(format_)) return in_units(format_, load_bits(row, first, lanes));
  constexpr int half_block = quant_block / 2;
  const Value block = first / quant_block * block_bytes(format_);
  const Value position = first % (format_ == Format::q8_0 ? quant_block : half_block);
  const Value bytes = elements(row, block + scale_bytes + position, lanes).load(lanes);
  if (format_ == Format::q8_0) return bytes.to(Scalar::f32);
  const Value shift = (first / half_block % 2 * 4).to(Scalar::i32);
  return (((bytes.zero_extended(Scalar::i32) >> shift) & 15) - 8).to(Scalar::f32);
}

void RowLayout::store(const Pointer& row, const Value& first, const Value& values) const {
  elements(row, first, values.lanes()).store(round_to(format_, values));
}

void RowLayout::store_quantised(const Pointer& row, const Pointer& values, int dim) const {
  if (!is_block_format(format_)) {
    kernel_->for_vectors(dim, [&](const Value& d, int lanes) {
      const Value stored = quantise(format_, (values + d).load(lanes));
      elements(row, d, lanes).store(stored);
    });
    return;
  }
  kernel_->loop(dim / quant_block, [&](const Value& number) {
    const auto [scale, bytes] = quantise_block(format_, values + number * quant_block);
    const Value block = number * block_bytes(format_);
    for (int i = 0; i < scale_bytes; ++i) elements(row, block + i, 1).store(scale >> (8 * i));
    elements(row, block + scale_bytes, bytes.lanes()).store(bytes);
  });
}

void RowLayout::prefetch(const Pointer& row, int dim, const Value& piece, int pieces) const {
  if (!contiguous_) return;
  const int bytes = stored_bytes(format_, dim) / pieces;
  const Pointer first = row.as(Scalar::i8) + kernel_->coerce(piece, {}) * bytes;
  for (int offset = 0; offset < bytes; offset += cache_line) (first + offset).prefetch();
}

StoredRow::StoredRow(const RowLayout& rows, Pointer first, int row_dim, Scope scope, Expr scale)
    : layout(rows), elements(std::move(first)), dim(row_dim), scope_(std::move(scope)), scale_(scale) {
  scope_.hoist(invariants({scale}, ~Uses{0}, uses(Var::d)));
}

Value StoredRow::load(const Value& first, int lanes) const {
  return scaled_along_row(is_block_format(layout.format()) ? layout.load(elements, first, lanes)
                                                           : layout.load_unscaled(elements, first, lanes),
                          first);
}

Value StoredRow::load_without_block_scale(const Value& first, int lanes) const {
  return scaled_along_row(layout.load_unscaled(elements, first, lanes), first);
}

Value StoredRow::scaled_along_row(const Value& values, const Value& first) const {
  return scale_.depends_on(uses(Var::d)) ? values * scope_.elements(scale_, first, values.lanes()) : values;
}

bool StoredRow::has_row_scale() const {
  return unit_of(layout.format()) != 1 || (!scale_.is(1) && !scale_.depends_on(uses(Var::d)));
}

Value StoredRow::row_scale() const {
  const Value scale = scope_(scale_.depends_on(uses(Var::d)) ? scale_.graph().real(1) : scale_);
  return scale * unit_of(layout.format());
}

}  // namespace attnjit::cpu
