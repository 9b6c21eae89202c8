#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "generator/kernel/context.h"
#include "generator/problem/gradients.h"

namespace attnjit {

/// A strand is work of the backward pass that runs in order, whatever the device does: one chunk of the queries of some
/// sequences and heads. Strands form a grid with these axes.
enum StrandAxis : std::uint8_t { by_head, by_sequence, by_chunk };
inline constexpr std::array strand_axes = {by_head, by_sequence, by_chunk};

template <class T>
using PerStrandAxis = std::array<T, strand_axes.size()>;

/// The tokens of `q`, over the whole batch.
inline Size all_query_tokens(const Problem& problem) {
  return Size(Symbol::q_tokens) * (problem.modes().q_layout == Layout::dense ? Size(Symbol::batch) : 1);
}

/// An index that differs between any two strands along an axis, and the extent within which it is never clamped.
struct DistinctIndex {
  Expr index;
  Size extent;
};
using DistinctIndices = PerStrandAxis<std::vector<DistinctIndex>>;

/// Those that follow from strands having different query heads, sequences and queries.
DistinctIndices distinct_query_indices(const Context& context);

/// Where the gradients of the spec's own tensors are summed, which any pair may add to. Strands that could meet in an
/// element get separate f32 copies of the gradient, and a last step adds those in order. Where copies would take more
/// memory than `q` in f32, there are fewer strands. An f32 gradient that needs one copy is its own.
class TensorSums {
 public:
  struct Gradient {
    int tensor, output;
    Size elements;
    PerStrandAxis<Size> is_shared{};  ///< 1 if strands along that axis could meet in an element.
    // From `reserve`:
    Size copies{}, is_in_place{}, offset{};
    PerStrandAxis<Size> copy_strides{};
    std::vector<Size> dense_strides{};  ///< Of a copy.
  };

  /// Without `distinct`, the strands add atomically, and so share one copy.
  TensorSums(const Context& context, const GradientHooks& gradients, const std::optional<DistinctIndices>& distinct);

  const std::vector<Gradient>& gradients() const { return gradients_; }
  bool empty() const { return gradients_.empty(); }
  /// How many of the `wanted` strands along `axis` there is memory for, times the `others` along the axes before it.
  Size affordable(StrandAxis axis, const Size& wanted, const Size& others) const;
  /// Reserves the copies, and adds the steps that clear them. Clearing what is summed in place is left to the caller.
  void reserve(Context& context, const PerStrandAxis<Size>& strands, const Size& most_strands, bool may_sum_in_place);

 private:
  std::vector<Gradient> gradients_;
  Size budget_;  ///< In elements.
};

}  // namespace attnjit
