#pragma once

#include <cstdint>
#include <vector>

#include "generator/kernel/family.h"
#include "generator/problem/gradients.h"

namespace attnjit::gpu {

enum class Side : std::uint8_t { queries, keys };
constexpr Side opposite(Side side) { return side == Side::keys ? Side::queries : Side::keys; }

/// How the sweeps find their operands in the workspace: see templates/gpu/backward/packed.h.
struct Packing {
  Packing(const Geometry& geometry, Format stored, int slab, bool is_swizzled);
  /// In slabs of 32 columns, and in a format that rounds nothing.
  static Packing exact(const Problem& problem);

  int slabs() const { return depth_slabs + value_slabs; }
  int row_bytes() const { return stored_bytes(format, slabs() * slab_columns); }

  Format format;
  int slab_columns;
  bool swizzles;
  int rotary_column;  ///< Where `q_pe` and `k_pe` start.
  int depth;          ///< The columns of Q and K, with that part.
  int value_dim;
  int depth_slabs, value_slabs;
};

/// What the choice of sweeps needs to know of a problem's hooks.
struct BackwardSurvey {
  explicit BackwardSurvey(const Problem& problem);

  Needs needs;
  bool has_score_terms;     ///< Whether the gradient of a tensor in the score is wanted.
  bool terms_read_product;  ///< Whether one of those depends on `s`.
  bool reads_grids;         ///< Whether the mask or the score reads a tensor by both query and key.
  bool is_plain;            ///< A softmax of the scaled product, without dropout.

 private:
  BackwardSurvey(const Problem& problem, const Hooks& hooks);
  BackwardSurvey(const Problem& problem, const Hooks& hooks, const GradientHooks& gradients);
};

/// A kernel whose blocks each own a tile of one side, and walk along the other. Both sides compute the scores S, and
/// the weights' gradient dP, from their own rows and the walked ones. They then sum over the walked rows:
///
///              products    values
///   queries    dQ = dS·K   P·V, for the gradient of `out_scale`
///   keys       dK = dSᵀ·Q  dV = Pᵀ·dO
struct Sweep {
  bool differentiates() const { return sums_products || scatters_score || adds_queries; }
  bool scatters_out_scale() const { return side == Side::queries && sums_values; }
  /// Those of a block's tile that pass through shared memory, on their way to the gradients of the spec's tensors.
  int strips() const { return scatters_score ? 1 + int{survey->terms_read_product} : int{scatters_out_scale()}; }
  int strip_bytes(int threads) const;
  /// Of an owned row, if each matrix is padded to a multiple of `step` columns.
  int summed_columns(int step) const;
  /// The multiply-adds for one pair.
  int multiplied_columns(int step) const;

  Side side;
  int owned_tile, walked_tile;
  Packing packing;
  const BackwardSurvey* survey;
  bool sums_products = false, sums_values = false;
  bool scatters_score = false;
  bool adds_queries = false;  ///< On the side of the keys: also adds each tile's dS·K to f32 sums of dQ.
};

/// Those that give what `needs` asks for. With `passes=2`, products and values each get their own.
std::vector<Sweep> list_sweeps(const Request& request, const Config& config, const Packing& packing,
                               const Needs& needs);

inline bool is_fused(const Config& config) { return config.values().contains("fused") && config["fused"] != 0; }

}  // namespace attnjit::gpu
