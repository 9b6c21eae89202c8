#include "generator/cpu/products/products.h"

#include <algorithm>
#include <array>

namespace attnjit::cpu {
namespace {

/// A word is one element, dequantised to f32.
class FmaProducts final : public Products {
 public:
  int terms_per_word() const override { return 1; }
  double speed(const Target& /*target*/) const override { return 1; }
  Value load(const StoredRow& row, const Value& first, int lanes) const override { return row.load(first, lanes); }
  bool dequantises() const override { return true; }

  void pack_tiles(Kernel& kernel, const Value& rows, const std::vector<TilePacking>& tiles,
                  const std::function<void(const Value&)>& prefetch) const override {
    // Rows a power of two apart evict each other from L2, so an earlier prefetch may have been lost.
    constexpr int prefetch_distance = 4;
    kernel.loop(rows, [&](const Value& i) {
      prefetch(min(i + prefetch_distance, rows - 1));
      for (const TilePacking& tile : tiles) pack_tile_row(kernel, tile, i);
    });
  }

  void pack_columns(Kernel& kernel, const Pointer& a, int pitch, const Span& columns, const Value& /*padding*/,
                    const ColumnMap& map) const override {
    kernel.loop(columns.begin, columns.end, 1, [&](const Value& i) {
      (a + i * pitch).update(kernel.lanes(), [&](const Value& vector) { return map(vector, i); });
    });
  }

  void pack_terms(const Pointer& row, const Value& first, const Value& terms) const override {
    (row + first).store(terms);
  }

  Value load_down(const Pointer& rows, int /*pitch*/, const Value& first, int lanes) const override {
    return (rows + first).load(lanes);
  }

  Value multiply_add(const Kernel& /*kernel*/, const Value& x, const Value& y, const Value& sum) const override {
    return fma(x, y, sum);
  }
};

/// A word is two bf16 as they are stored, for the dot instruction of AVX512-BF16 or Arm's BFDOT.
class Bf16DotProducts final : public Products {
 public:
  static bool applies_to(const Problem& problem) {
    // Strides are not consulted, so that they cannot change the result in deterministic mode.
    const auto is_bf16 = [&](const char* name) {
      return !problem.has(name) || problem.operand(name).dtype == DType::bf16;
    };
    const Hooks hooks(problem);
    const Modes& modes = problem.modes();
    // After a norm or RoPE a query would have to be rounded again. Only a softmax's weights may be, as on a GPU.
    const bool exact = !hooks.q_norm && modes.rope == Rope::none && hooks.k_scale.is(1) && hooks.v_scale.is(1);
    // In the backward pass, the rows of `grad_out` are operands too.
    if (modes.pass == Pass::backward &&
        (!is_bf16("grad_out") || hooks.out_scale.depends_on(uses(Var::d)) || problem.geometry.value_dim % 2 != 0))
      return false;
    return exact && (modes.kind == Kind::indexer || modes.normalize == Normalize::softmax) &&
           problem.geometry.head_dim % 2 == 0 && problem.geometry.pe_dim % 2 == 0 &&
           std::ranges::all_of(std::array{"q", "q_pe", "k", "k_pe", "v"}, is_bf16);
  }

  int terms_per_word() const override { return 2; }
  double speed(const Target& target) const override { return target.bf16_dot_speed; }
  Value load(const StoredRow& row, const Value& first, int lanes) const override {
    return row.layout.load_pairs(row.elements, first, lanes);
  }
  bool dequantises() const override { return false; }

  void pack_tiles(Kernel& kernel, const Value& rows, const std::vector<TilePacking>& tiles,
                  const std::function<void(const Value&)>& /*prefetch*/) const override {
    for (const TilePacking& tile : tiles) {
      kernel.loop(0, rows, tile.transposed ? 1 : 2, [&](const Value& i) {
        tile.transposed ? pack_tile_row(kernel, tile, i) : interleave(kernel, tile, i);
      });
    }
  }

  void pack_columns(Kernel& kernel, const Pointer& a, int pitch, const Span& columns, const Value& padding,
                    const ColumnMap& map) const override {
    (a + columns.end * pitch).store(kernel.splat(padding));
    kernel.loop(columns.begin, columns.end, 2, [&](const Value& i) {
      const Pointer column = a + i * pitch;
      const Value first = map(column.load(kernel.lanes()), i);
      const Value second = map((column + pitch).load(kernel.lanes()), i + 1);
      const Value low = (rounded(first) >> 16) & 0xffff;
      column.store((low | (rounded(second) & ~0xffff)).bits_as(Scalar::f32));
    });
  }

  void pack_terms(const Pointer& row, const Value& first, const Value& terms) const override {
    (row.as(Scalar::i16) + first).store(rounded(terms) >> 16);
  }

  Value load_down(const Pointer& rows, int pitch, const Value& first, int lanes) const override {
    const auto bits = [&](const Pointer& row) { return (row.as(Scalar::i16) + first).load(lanes); };
    return pair(bits(rows), bits(rows + pitch));
  }

  Value multiply_add(const Kernel& kernel, const Value& x, const Value& y, const Value& sum) const override {
    const bool is_arm = kernel.context().target.architecture == "neon";
    return intrinsic(is_arm ? "llvm.aarch64.neon.bfdot" : "llvm.x86.avx512bf16.dpbf16ps.512",
                     {sum, x.bits_as(Scalar::bf16), y.bits_as(Scalar::bf16)});
  }

 private:
  /// The bf16 is the high half. Ties go away from zero.
  static Value rounded(const Value& x) { return x.bits_as(Scalar::i32) + 0x8000; }

  static Value pair(const Value& low, const Value& high) {
    return (low.zero_extended(Scalar::i32) | high.zero_extended(Scalar::i32) << 16).bits_as(Scalar::f32);
  }

  /// AB sums down the columns of B, so a word takes the same element of rows `i` and `i + 1`.
  static void interleave(Kernel& kernel, const TilePacking& tile, const Value& i) {
    for (int column = 0; const RowSource& source : tile.sources) {
      const StoredRow first = source(i);
      const StoredRow second = source(i + 1);
      const Pointer target = tile.words + column + i * (tile.pitch / 2);
      kernel.for_vectors(first.dim, [&](const Value& d, int lanes) {
        const Value low = first.layout.load_bits(first.elements, d, lanes);
        const Value high = second.layout.load_bits(second.elements, d, lanes);
        (target + d).store(pair(low, high));
      });
      column += first.dim;
    }
  }
};

}  // namespace

std::vector<Knob> Products::with_knob(const Request& request, std::vector<Knob> knobs) {
  if (request.target.bf16_dot_speed > 0 && Bf16DotProducts::applies_to(request.problem))
    knobs.push_back({"dot", {1, 0}, 1, 0});
  return knobs;
}

const Products& Products::of(const Config& config) {
  static const FmaProducts f32_fma;
  static const Bf16DotProducts bf16_dot;
  if (config.values().contains("dot") && config["dot"] == 1) return bf16_dot;
  return f32_fma;
}

Pointer Products::pack_row(Kernel& kernel, const StoredRow& row, const Pointer& target) const {
  const auto pack = [&](const Value& first, int lanes) {
    const Value packed = load(row, first, lanes);
    (target + first).store(dequantises() && row.has_row_scale() ? packed * row.row_scale() : packed);
  };
  kernel.for_vectors(words(row.dim), pack, copy_unroll);
  return target + words(row.dim);
}

void Products::pack_tile_row(Kernel& kernel, const TilePacking& tile, const Value& i) const {
  Pointer target = tile.words + i * tile.pitch;
  for (const RowSource& source : tile.sources) target = pack_row(kernel, source(i), target);
}

}  // namespace attnjit::cpu
