#pragma once

#include <cstdint>
#include <vector>

#include "generator/gpu/source.h"
#include "generator/kernel/tiling.h"

// The parts of a pair's hooks that the tensor-core families bring into shared memory ahead of the softmax.
// templates/cuda/staged_terms.cuh describes their layouts.

namespace attnjit::cuda {

struct StagedTerm {
  enum class Kind : std::uint8_t { strip, by_distance, by_key };
  enum class Use : std::uint8_t { score, mask, key_scale, value_scale };

  Expr expr;
  Kind kind;
  Use use;
  int element_bytes = 4;
  bool has_head = false;  ///< Whether a table differs between the heads of a tile.
};

/// The caches whose scales the kernel applies itself, since they reach the products unscaled.
struct FoldedScales {
  bool keys = false, values = false;
};

/// Who shares what is staged.
struct StagingShape {
  RowTile rows{1, 1};
  int tile_keys = 16;
  int warp_rows = 16, warp_keys = 16;
  int warps = 1;         ///< That compute scores. Each has strips of its own.
  int groups = 1;        ///< Of those warps, in step with each other. Each has tables of its own.
  int first_thread = 0;  ///< Of the first of them.
};

class Staging {
 public:
  /// Adds the knob `stage_terms` where the score or the mask has such a term.
  static void add_knob(const Request& request, std::vector<Knob>& knobs);

  Staging() = default;
  Staging(const Request& request, const Config& config, const StagingShape& shape, FoldedScales folded);

  int bytes() const;
  /// Whether the hooks are left to compute or load such terms for every pair.
  bool leaves_terms() const { return leaves_terms_; }
  FoldedScales folded() const { return folded_; }

  /// Adds the terms, and the hooks of the logit and the mask, which read them.
  void add_names(gpu::Source& source) const;

 private:
  std::vector<StagedTerm> chosen(std::vector<StagedTerm> terms) const;
  int pitch_of(const StagedTerm& term) const;
  int bytes_of(const StagedTerm& term) const;
  int copies_of(const StagedTerm& term) const;

  StagingShape shape_;
  FoldedScales folded_;
  bool stages_hooks_ = false, leaves_terms_ = false;
  std::vector<StagedTerm> terms_;  ///< Their expressions belong to the request, not to a source.
  int table_keys_ = 16;            ///< That the tables cover at a time.
};

}  // namespace attnjit::cuda
