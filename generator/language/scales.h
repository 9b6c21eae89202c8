#pragma once

#include <string>
#include <vector>

#include "generator/language/definition.h"

namespace attnjit {

/// A `k_scale` or `v_scale` that `append` computes and stores, under `append_scales = absmax`.
struct ComputedScale {
  std::string cache;  ///< "k" or "v".
  Format format;      ///< Of the cache.
  Expr entry;         ///< The formula, which is one load of the tensor that takes the scales.

  /// Whether each KV head has entries of its own.
  bool per_head() const { return entry.depends_on(uses(Var::kv_h)); }
  /// The index that picks a group of elements: `d`, or `d // GROUP`. Null if a row has one scale.
  Expr group_index() const;
};

std::vector<ComputedScale> computed_scales(const Definition& definition);

/// Why `append` could not fill these entries, or nothing.
std::string objection_to(const std::vector<ComputedScale>& scales);

/// The largest finite magnitude that a format without blocks stores on both sides of zero.
double largest_value(Format format);
/// The least normal value of f32, f16 or bf16.
double least_normal(Format format);

}  // namespace attnjit
