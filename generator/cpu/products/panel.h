#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "generator/cpu/products/products.h"

// Register-blocked products of a panel A and a tile B. A panel has a few vectors of rows in the lanes, and is laid out
// by column, then row, as the result C is. B is packed once for many panels, and its words are broadcast.

namespace attnjit::cpu {

/// The part of C that is summed in registers: some vectors of a panel's rows, and a few columns.
struct RegisterBlock {
  static constexpr int most_columns = 8;

  RegisterBlock(const Target& target, int row_vectors)
      : vectors(row_vectors),
        rows(vectors * target.lanes),
        columns(std::min((target.registers - vectors - 1) / vectors, most_columns) & ~1) {}

  /// An estimate, from its loads and the latency of its sums.
  double cycles_per_multiply_add() const {
    const double loads = 1.0 / columns + 1.0 / vectors;
    return std::max({0.5, loads / 2, 5.0 / (columns * vectors)}) + loads / 20;
  }

  int vectors, rows, columns;
};

inline int count_panels(int rows, int panel_rows) { return static_cast<int>(attnjit::ceil_div(rows, panel_rows)); }

/// Prefetches that a product spreads evenly between its register blocks.
struct PrefetchStream {
  Span numbers;
  std::function<void(const Value& number)> issue;
};
using Prefetches = std::vector<PrefetchStream>;

/// Transposes as many vectors as each has lanes.
void transpose_square(Kernel& kernel, const Pointer& target, int target_pitch, const Pointer& source, int source_pitch);

class PanelProducts {
 public:
  PanelProducts(Kernel& kernel, const Products& products, const RegisterBlock& block)
      : kernel_(kernel), products_(products), block_(block), panel_rows_(block.rows) {}

  /// Calls `body` with products for just the vectors that hold a panel's first `rows` rows. They go up to
  /// `RegisterBlock::most_columns` beyond the columns of C that are asked for.
  void narrow_to(const Value& rows, const std::function<void(const PanelProducts&)>& body) const;

  /// Room for the B of ABt: up to `rows` rows of `dim` elements.
  PackedTile reserve_bt(int rows, int dim) const {
    return reserve(true, rows + RegisterBlock::most_columns, products_.words(dim));
  }
  /// The same for AB. If B is the first columns of `same_rows`, it is a view of them where the packing allows.
  PackedTile reserve_b(int rows, int dim, const PackedTile* same_rows) const;

  /// These columns of C = A·Bᵀ, and up to a register block beyond them. The rows of A are from `Products::pack_row`.
  void multiply_abt(const Pointer& a, const PackedTile& b, const Pointer& c, const Span& columns,
                    const Prefetches& prefetches) const {
    multiply_abt(a, b, c, columns, b.columns, prefetches);
  }
  /// The same over the first `words` words of each row, which are even if the row's are.
  void multiply_abt(const Pointer& a, const PackedTile& b, const Pointer& c, const Span& columns, const Value& words,
                    const Prefetches& prefetches) const;
  /// C = diag(rescale)·C + A·B, over the rows `terms` of B, from a whole word. A is from `Products::pack_columns`.
  void multiply_ab(const Pointer& a, const PackedTile& b, const Pointer& c, const Pointer& rescale, const Span& terms,
                   const Prefetches& prefetches) const;
  /// C += A·B. The product is summed apart from C, so that a long sum loses less to rounding.
  void add_ab(const Pointer& a, const PackedTile& b, const Pointer& c, const Span& terms,
              const Prefetches& prefetches) const;

  /// Where the vector of rows from `r` has this column, in an array of panels of `columns` columns.
  Pointer column_of(const Pointer& panels, int columns, const Value& r, const Value& column) const;
  /// Transposes `rows`, which lie `pitch` apart, into that vector of rows. `columns` is whole vectors.
  void into_lanes(const Pointer& panels, int columns, const Value& r, const Pointer& rows, int pitch) const;
  /// The reverse, for the first `pitch` columns, which are whole vectors.
  void out_of_lanes(const Pointer& panels, int columns, const Value& r, const Pointer& rows, int pitch) const;

 private:
  using Sums = std::vector<Variable>;  ///< By column, then vector.

  PackedTile reserve(bool transposed, int rows, int columns) const;
  void for_blocks(const Span& columns, const Prefetches& prefetches,
                  const std::function<void(const Value&)>& body) const;
  void add_outer_product(Sums& sums, const Pointer& a, const Pointer& b, int b_pitch) const;
  Sums zeros() const;
  void sum_ab(Sums& sums, const Pointer& a, const PackedTile& b, const Value& column, const Span& terms) const;
  Pointer vector_of(const Pointer& block, int sum) const;
  void store(const Sums& sums, const Pointer& c) const;

  Kernel& kernel_;
  const Products& products_;
  RegisterBlock block_;
  int panel_rows_;
};

}  // namespace attnjit::cpu
