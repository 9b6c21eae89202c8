#pragma once

#include <functional>
#include <memory>
#include <string>

#include "generator/cpu/attention/keys.h"
#include "generator/cpu/attention/online_softmax.h"
#include "generator/cpu/attention/split_kv.h"

namespace attnjit::cpu {

/// The online softmax of one vector of rows, after their last key.
struct RowStates {
  /// In floats.
  static int size(const Problem& problem, int lanes) { return lanes * (2 + pitch(problem, lanes)); }
  static int pitch(const Problem& problem, int lanes) {
    return static_cast<int>(round_up(problem.geometry.value_dim, lanes));
  }

  RowStates(const Kernel& kernel, const Pointer& floats)
      : row_max(floats),
        row_sum(floats + kernel.lanes()),
        first_values_(floats + 2 * kernel.lanes()),
        pitch_(pitch(kernel.problem(), kernel.lanes())) {}

  /// Of row `i`, in whole vectors, which those of the next row follow.
  Pointer weighted_values(const Value& i) const { return first_values_ + i * pitch_; }

  Pointer row_max, row_sum;

 private:
  Pointer first_values_;
  int pitch_;
};

/// Vectors of running sums, each lane of which is relative to that lane of `row_max`.
struct RunningSums {
  Value row_max;
  Pointer row_sum;
  Pointer weighted_values;  ///< `vectors` of them, `pitch` apart.
  int vectors, pitch;
};

/// What a family implements: the rows of one work item against one tile of keys at a time.
class TileAlgorithm {
 public:
  /// Takes row `r`'s scores in the order of the key list. Hidden keys, and the rest of the last vector, have
  /// `OnlineSoftmax::hidden`.
  using ScoreVisitor = std::function<void(const Value& r, const Pointer& scores)>;

  TileAlgorithm(Kernel& kernel, const WorkItem& item, const KeyWalk& walk, OnlineSoftmax softmax)
      : kernel_(kernel), item_(item), walk_(walk), softmax_(std::move(softmax)) {}
  virtual ~TileAlgorithm() = default;
  virtual void begin() = 0;
  /// Q·Kᵀ, the online softmax and P·V.
  virtual void accumulate(const KeyList& keys, const KeyList& upcoming) = 0;
  /// Only the scores. It may leave out a row that sees none of the keys, and may visit padding.
  virtual void score(const KeyList& keys, const KeyList& upcoming, const ScoreVisitor& visit) = 0;
  /// Covers every row, in the same order each time.
  virtual void for_sums(const std::function<void(const RunningSums&)>& visit) = 0;
  /// Of the vector of rows from `r`. Lanes beyond the item's rows hold no garbage.
  virtual void store(const Value& r, const RowStates& states) = 0;

 protected:
  int lanes() const { return kernel_.lanes(); }

  Kernel& kernel_;
  const WorkItem& item_;
  const KeyWalk& walk_;
  OnlineSoftmax softmax_;
};

using AlgorithmFactory =
    std::function<std::unique_ptr<TileAlgorithm>(Kernel&, const WorkItem&, const KeyWalk&, const OnlineSoftmax&)>;

Program build_attention(const Request& request, const std::string& name, const AttentionShape& shape,
                        const AlgorithmFactory& make_algorithm);
/// Sums the algorithm's scores over each group of heads, and lists the best blocks in the order of their indices.
Program build_indexer(const Request& request, const std::string& name, const AttentionShape& shape,
                      const AlgorithmFactory& make_algorithm);
Program build_weights(const Request& request, const std::string& name, const AttentionShape& shape,
                      const AlgorithmFactory& make_algorithm);

/// A family for attention of every sort, and indexers. `Shape` is the `AttentionShape` that a config comes to.
template <class Shape, class Algorithm>
class AttentionFamily : public Family {
 public:
  std::string objection(const Request& request) const override {
    return request.problem.has_queries() ? "" : one_pass_attention_objection(request.problem);
  }
  std::string config_objection(const Request& /*request*/, const Config& /*config*/) const override { return {}; }

  TileExtents tile(const Request& request, const Config& config) const final {
    const Shape shape(request, config);
    return {shape.tile.heads, shape.tile.tokens, shape.tile_keys, shape.order};
  }

  Program build(const Request& request, const Config& config) const final {
    const Shape shape(request, config);
    const bool is_indexer = request.problem.modes().kind == Kind::indexer;
    const auto builder = pass() == Pass::weights ? build_weights : is_indexer ? build_indexer : build_attention;
    return builder(request, std::string(name()), shape,
                   [&](auto&... inputs) { return std::make_unique<Algorithm>(inputs..., shape); });
  }
};

}  // namespace attnjit::cpu
