#pragma once

#include <functional>
#include <vector>

#include "generator/cpu/products/products.h"

// Register-blocked products of a few rows A and a short run of rows B, which is read and dequantised where it is
// stored. A row's elements lie in the lanes. They suit a B that too few rows share to repay its packing.

namespace attnjit::cpu {

/// The rows of A and C in a register block.
struct BlockRows {
  Pointer first;
  std::vector<int> offsets;  ///< In floats.

  Pointer operator[](std::size_t i) const { return first + offsets[i]; }
};

struct StoredRun {
  RowSource row;
  int dim;
  /// May be null. It is called about once with each row's number, evenly through the product.
  std::function<void(const Value& number)> prefetch;
};

class InPlaceProducts {
 public:
  /// A `run` of B is a power of two, of at most a vector.
  InPlaceProducts(Kernel& kernel, const Products& products, int run)
      : kernel_(kernel), products_(products), run_(run) {}

  /// C = A·Bᵀ. A row of B is the rows of `parts` side by side, and those of A are from `Products::pack_row`.
  void multiply_abt(const BlockRows& a, const std::vector<StoredRun>& parts, const BlockRows& c) const;
  /// C += A·B, always in f32. It may overwrite A. The rows of C are whole vectors.
  void add_ab(const BlockRows& a, const StoredRun& b, const BlockRows& c) const;

 private:
  using Sums = std::vector<Variable>;  ///< By row of A, then of B.
  using Loader = std::function<Value(const Value& first, int lanes)>;

  int most_sums() const { return kernel_.context().target.registers * 3 / 4; }
  int load_width(const StoredRow& row) const;
  std::vector<Value> load_vectors(const Loader& load, const Value& first, int count, int width) const;
  void add_dot_products(Sums& sums, const BlockRows& a, const std::vector<StoredRow>& b, const Value& first,
                        int words) const;
  void scale_columns(const BlockRows& a, const Value& factors, const BlockRows& scaled) const;
  void add_ab_block(const BlockRows& a, const std::vector<StoredRow>& b, const BlockRows& c, const Value& first,
                    int count) const;

  Kernel& kernel_;
  const Products& products_;
  int run_;
};

}  // namespace attnjit::cpu
