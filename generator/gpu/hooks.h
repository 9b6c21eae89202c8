#pragma once

#include "generator/gpu/source.h"
#include "generator/kernel/tiling.h"

// The generated names that stand for a variant and its layouts in the attention skeletons.

namespace attnjit::gpu {

/// The problem's dims and modes, the records `Sequence` and either `Row` or `Column`, and the hooks.
///
/// A walk along the keys hoists what depends on the query row alone into a `Row`, and its hooks take
/// `(sequence, row, k_idx)`. A walk along the queries hoists the key's terms into a `Column`, and its hooks take
/// `(sequence, column, h, q_idx)`. A hook that the spec has no use for gives zero.
void add_hooks(Source& source, Along along);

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
