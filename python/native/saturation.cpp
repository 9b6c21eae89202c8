#include "python/native/saturation.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "support/views.h"

namespace attnjit::python {
namespace {

template <class Int>
bool saturates_as(const TensorView& tensor, std::int64_t budget) {
  const auto* const data = static_cast<const std::byte*>(tensor.data) + tensor.byte_offset;
  const std::int64_t count = count_elements(tensor.shape);
  const std::int64_t step = (count / budget) | 1;  // Odd, so as not to stay in one column.
  for (std::int64_t next = 0; next < count + step - 1; next += step) {
    std::int64_t index = std::min(next, count - 1);
    std::int64_t offset = 0;
    for (std::size_t axis = tensor.shape.size(); axis-- > 0; index /= tensor.shape[axis])
      offset += index % tensor.shape[axis] * tensor.stride(axis);
    Int entry = 0;
    std::memcpy(&entry, data + offset * std::int64_t{sizeof entry}, sizeof entry);
    if (!std::in_range<std::int32_t>(entry)) return true;
  }
  return false;
}

}  // namespace

bool saturates(const TensorView& tensor, std::int64_t budget) {
  if (tensor.dtype == DType::i64) return saturates_as<std::int64_t>(tensor, budget);
  if (tensor.dtype == DType::u64) return saturates_as<std::uint64_t>(tensor, budget);
  if (tensor.dtype == DType::u32) return saturates_as<std::uint32_t>(tensor, budget);
  return false;
}

}  // namespace attnjit::python
