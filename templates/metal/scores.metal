// From the product of a query and a key to its exponent.
// Needs: has_logit_factor, has_max_scores, is_paged, logit_core, logit_factor, mask, Row, tile_keys, uses_softmax.

#pragma once

#include "gpu/attention/online_softmax.h"
#include "gpu/work.h"

using Softmax = OnlineSoftmax<has_max_scores ? 0 : 8>;

INLINE bool is_visible(constant Arguments& arguments, const thread WorkItem& item, const thread Row& row, int k_idx) {
  return key_exists(arguments, item.tile.sequence, k_idx) && mask(arguments, item.tile.sequence, row, k_idx);
}

// All lanes of a SIMD-group call it together.
INLINE bool is_full_and_mapped(constant Arguments& arguments, const thread WorkItem& item, KeyTile tile) {
  return tile.is_full() && (!is_paged || all_keys_exist<tile_keys>(arguments, item.tile.sequence, tile.first()));
}

INLINE float score_of(constant Arguments& arguments, const thread WorkItem& item, const thread Row& row, int k_idx,
                      float product) {
  return logit_core(arguments, item.tile.sequence, row, k_idx, product) * logit_factor(arguments);
}

// Applies the scale, the score and, unless the key is known to be visible, the mask.
INLINE float exponent_of(constant Arguments& arguments, const thread WorkItem& item, const thread Row& row, int k_idx,
                         float product, bool visible) {
  float result = logit_core(arguments, item.tile.sequence, row, k_idx, product);
  if constexpr (has_logit_factor) {
    result *= logit_factor(arguments) * log2_e;  // Such a logit is modest, and needs no bound.
  } else if constexpr (uses_softmax) {
    result = to_exponent(result);
  }
  return visible || is_visible(arguments, item, row, k_idx) ? result : hidden_score();
}
