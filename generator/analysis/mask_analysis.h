#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "generator/analysis/interval.h"
#include "generator/analysis/token_order.h"

namespace attnjit {

/// A grid of cells over a tensor, filled on the device before the kernel that reads it. Its axes are a group of
/// sequences, the tensor's own, and then one of `fields`. It holds f32 for a float tensor and i32 for any other.
///
/// A group's box is the hull of its sequences' reaches. Only the cells that meet the box are filled, each from its
/// elements within the box, and the tests read no other cell. So the cost follows the lengths, not the tensor's size.
struct Summary {
  enum Field : std::uint8_t {
    least,  ///< Of the values that are not NaN.
    greatest,
    irregular,  ///< Floats: 1 if one is NaN. Others, in one whole cell: 1 if one is less than the one before it.
    fields,
  };
  /// Sequence `b` is in group `b`, or in the last if there are too few.
  enum class Groups : std::uint8_t { one, along_batch_axis, by_sequence };
  static constexpr int whole_axis = std::numeric_limits<int>::max();

  int tensor;
  std::vector<int> cell;  ///< Its extent along each axis.
  Groups groups = Groups::one;
  int batch_axis = 0;
  /// Along each axis, the indices that sequence `b` may read, within the tensor. Where it has no query or no key, each
  /// runs from the greatest int to 0. It may read the summaries before this one.
  std::vector<Interval> reach{};
};

/// The tiles that a kernel will mostly ask about. This affects how sharp the analysis is, never whether it is sound.
struct TileExtents {
  int heads = 1;
  int queries = 1;
  int keys = 1;
  TokenOrder order{};  ///< Of which they are runs.
};

/// The language lets a score below this hide its key.
inline constexpr double hiding_score = -1e38;

/// Tests of the tile with the corners `Var::h_lo` ... `Var::k_hi`, of any size, in sequence `b`.
struct MaskAnalysis {
  Expr any_visible;     ///< If false, the tile is empty.
  Expr all_visible;     ///< If true, the mask holds on the whole tile.
  bool score_can_hide;  ///< Whether `any_visible` looks at the score as well as the mask.
  /// An additive mask is mostly zeros. If `all_unbiased` is true, `unbiased_score`, which leaves the mask out, equals
  /// the score on the whole tile. In a spec with a `mask` of its own they are `true` and the score itself.
  Expr all_unbiased, unbiased_score;
  /// Summary `i` is loaded as the tensor `operands.size() + i`.
  std::vector<Summary> summaries;
};

/// With few queries, a summary along more than one axis costs more than it saves.
enum class SummaryBudget : std::uint8_t { lines, grids };

/// Where the mask takes tokens in blocks, tiles whose sides divide this are classified most sharply. Otherwise zero.
int mask_grain(const Problem& problem);

MaskAnalysis analyse_mask(const Problem& problem, const Hooks& hooks, const TileExtents& tile, SummaryBudget budget);

}  // namespace attnjit
