#pragma once

#include <functional>
#include <string>

#include "generator/cpu/keys.h"

// The frame around both CPU families: summaries before, and the merging of split rows after.

namespace attnjit::cpu {

/// A row's running state after its last key.
struct RowResult {
  Value maximum;
  Value sum;
  std::function<Value(const Value& first, int lanes)> weighted_values;
};

/// The heart of a family: it computes the rows of one work item over the keys that `walk` visits.
class TileAlgorithm {
 public:
  virtual ~TileAlgorithm() = default;
  virtual void begin() = 0;
  virtual void accumulate(const KeyList& keys, const KeyList& upcoming) = 0;
  virtual RowResult result(const Value& row) = 0;
};

struct AttentionShape {
  RowTile rows;
  int tile_keys;
  int classified_tokens;  ///< The queries that the family asks `classify` about at a time.
  int items_per_worker;   ///< Keys are split until there are about this many.
};

using AlgorithmFactory = std::function<std::unique_ptr<TileAlgorithm>(Kernel&, const WorkItem&, const KeyWalk&)>;

Program build_attention(const Request& request, const std::string& name, const AttentionShape& shape,
                        const AlgorithmFactory& make_algorithm);

}  // namespace attnjit::cpu
