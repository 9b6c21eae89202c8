#pragma once

#include <functional>
#include <string>

#include "generator/cpu/attention/work_item.h"

namespace attnjit::cpu {

struct AttentionShape {
  /// From the knobs `tile_q`, `tile_k` and `split`, and any `order_knobs`.
  AttentionShape(const Request& request, const Config& config);

  /// Rows that share their keys: GQA packs the query heads of one KV head into a tile. It has one token if each has a
  /// list of its own, and whole groups for an indexer, which sums over them.
  RowTile tile;
  int tile_keys;
  int classified_tokens;  ///< The queries that the family asks `classify` about at a time.
  TokenOrder order;
  int items_per_worker;  ///< Keys are split until there are about this many.
};

/// Split-KV, in two steps that share one kernel to save a compile. The first computes each split of an item's keys.
/// Where there are several, each stores its state in the workspace, and the second step combines them.
struct Split {
  Value computing;  ///< False in the combine step.
  Value number;
  Value count;
  Pointer state;  ///< This split's bytes, which those of the later splits follow.

  Value stores_state() const { return computing & (count > 1); }
};

/// The mask's summary steps, then the two steps of split-KV. With no `state_bytes`, keys are never split.
Program build_split_kv(const Request& request, const std::string& name, const AttentionShape& shape,
                       std::int64_t state_bytes,
                       const std::function<void(Kernel&, const WorkItem&, const Split&)>& body);

}  // namespace attnjit::cpu
