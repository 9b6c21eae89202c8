#pragma once

#include "generator/gpu/source.h"
#include "generator/kernel/tiling.h"

// The generated names that stand for a variant and its layouts in the attention skeletons.

namespace attnjit::gpu {

/// The problem's dims and modes, the records `Sequence` and `Row`, and the hooks.
///
/// What depends on the query row alone is hoisted into a `Row`, and the hooks of a pair take `(sequence, row, k_idx)`.
/// A hook that the spec has no use for gives zero.
void add_hooks(Source& source);

/// What locates a tile of the owned axis, along which sequence `b` starts at `span_begin`.
void add_tiling(Source& source, const Tiling& tiling, Expr span_begin);

/// `classify_tile`, whose 0, 1 and 2 stand for empty, partial and full.
void add_tile_classes(Source& source, Expr is_full);

/// What `add_hooks` declares as `Sequence`.
Record sequence_record(const Hooks& hooks);

/// `logit_core`, `logit_factor` and `has_logit_factor`: see `Logit`. The first takes any `staged` record after the row.
/// On a platform that `skips_zero_biases`, also that flag, `unbiased_core`, `unbiased_factor` and `logit_is_product`.
void add_logit_hooks(Source& source, const Record* staged = nullptr, Expr key_factor = {});

/// The record `MaskKey`, of what the mask loads for a key alone, which one lane can fill for a whole warp; `from_lane`,
/// which shuffles one; and a `mask` that takes one, and then `staged`.
void add_mask_key_hooks(Source& source, const Record& staged);

/// `rope_pairs`, `rope_is_interleaved`, `rope_freq`, `norm_eps`, and the gain `name` of the RMS norm, which may be
/// null.
void add_rope_and_norm_hooks(Source& source, std::string_view name, Expr gain);

}  // namespace attnjit::gpu
