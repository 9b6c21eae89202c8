#pragma once

#include <cstdint>

#include "attnjit/tensor.h"

namespace attnjit::python {

/// Whether a host tensor has an entry that the language's 32-bit ints cannot hold. Of a tensor with more than
/// `budget` entries, it reads about that many, spread from the first to the last.
bool saturates(const TensorView& tensor, std::int64_t budget);

}  // namespace attnjit::python
