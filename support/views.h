#pragma once

#include <algorithm>
#include <functional>
#include <numeric>

#include "attnjit/tensor.h"

namespace attnjit {

inline std::int64_t count_elements(const Dims& shape) {
  return std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
}

inline bool has_no_elements(const Dims& shape) { return std::ranges::find(shape, 0) != shape.end(); }

/// Counted from a view's `data`. Doubles are exact for every view that fits in memory, and overflow for none.
struct ByteRange {
  double begin, end;
};

/// Of a view with elements.
inline ByteRange bytes_reached(const TensorView& view) {
  const auto element = static_cast<double>(size_of(view.dtype));
  const auto first = static_cast<double>(view.byte_offset);
  ByteRange range{first, first + element};
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
    const double reach = static_cast<double>(view.shape[axis] - 1) * static_cast<double>(view.stride(axis)) * element;
    (reach < 0 ? range.begin : range.end) += reach;
  }
  return range;
}

}  // namespace attnjit
