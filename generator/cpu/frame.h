#pragma once

#include <functional>
#include <memory>
#include <string>

#include "generator/cpu/keys.h"
#include "generator/cpu/softmax.h"

// The frame around the families that multiply queries by keys: summaries before, and the joining of split rows after.

namespace attnjit::cpu {

/// A row's running state after its last key.
struct RowResult {
  Value maximum;
  Value sum;
  Pointer weighted_values;
};

/// Vectors of running sums whose lanes are relative to those of one vector of maxima.
struct RunningSums {
  Value maxima;
  Pointer weights;
  Pointer weighted_values;  ///< `vectors` of them, `pitch` apart.
  int vectors, pitch;
};

/// The heart of a family: it computes the rows of one work item over the keys that `walk` visits.
class TileAlgorithm {
 public:
  /// Takes row `r`'s scores in the order of the key list. Hidden keys, and the rest of the last vector, have
  /// `Softmax::hidden`.
  using ScoreVisitor = std::function<void(const Value& r, const Pointer& scores)>;

  virtual ~TileAlgorithm() = default;
  virtual void begin() = 0;
  virtual void accumulate(const KeyList& keys, const KeyList& upcoming) = 0;
  /// Stops short of the weights. It may leave out a row that sees none of the keys, and may visit padding.
  virtual void score(const KeyList& keys, const KeyList& upcoming, const ScoreVisitor& visit) = 0;
  /// Covers every row, in the same order each time.
  virtual void for_sums(const std::function<void(const RunningSums&)>& visit) = 0;
  /// Rows are asked for in order, and each result holds until the next.
  virtual RowResult result(const Value& row) = 0;
};

using AlgorithmFactory =
    std::function<std::unique_ptr<TileAlgorithm>(Kernel&, const WorkItem&, const KeyWalk&, const Softmax&)>;

struct AttentionShape {
  RowTile rows;
  int tile_keys;
  int classified_tokens;  ///< The queries that the family asks `classify` about at a time.
  int items_per_worker;   ///< Keys are split until there are about this many.
};

/// The frame takes attention of every sort, and indexers.
std::string frame_objection(const Problem& problem);

/// About `rows` rows that share one KV head and can share their keys: one token's if each has a list of its own, and
/// whole groups for an indexer, which sums over them.
RowTile rows_sharing_keys(const Problem& problem, int rows);

/// One kernel serves two steps, which spares a compile. The first computes each part of an item's keys. Where there
/// are several, each leaves its state in the workspace, and the second step joins them.
struct Part {
  Value computing;  ///< False while joining.
  Value number;
  Value count;
  Pointer state;  ///< This part's bytes, which those of the later parts follow.

  Value leaves_state() const { return computing & (count > 1); }
};

/// With no `state_bytes`, keys are never split.
Program build_frame(const Request& request, const std::string& name, const AttentionShape& shape,
                    std::int64_t state_bytes, const std::function<void(Kernel&, const WorkItem&, const Part&)>& body);

}  // namespace attnjit::cpu
