#pragma once

#include <cstdint>
#include <mutex>
#include <vector>

#include "attnjit/device.h"

namespace attnjit::cpu {

/// Empties the processor's caches by reading more than they hold. Thread-safe, and allocates on first use.
class Eviction {
 public:
  void sweep(int workers, const ParallelFor& parallel_for);

 private:
  std::once_flag allocated_;
  std::vector<std::uint8_t> filler_;
};

}  // namespace attnjit::cpu
