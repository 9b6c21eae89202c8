#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace attnjit::emulator {

/// The top bits of a generic address choose a window: shared, local or parameter memory, or a single allocation.
inline constexpr int window_bits = 40;
inline constexpr std::uint64_t window_mask = (std::uint64_t{1} << window_bits) - 1;
enum Window : std::uint8_t { shared_window = 1, local_window, param_window, first_allocation_window };

/// Device memory. The host cannot dereference its addresses, a stray one never reaches a neighbouring allocation,
/// and none is used twice.
class GlobalMemory {
 public:
  static constexpr std::uint64_t capacity = std::uint64_t{16} << 30;

  /// The new bytes are 0xFF, a NaN in every float type.
  std::uint64_t allocate(std::uint64_t bytes) {
    allocations_.emplace_back(bytes, std::byte{0xFF});
    return ((allocations_.size() - 1 + first_allocation_window) << window_bits) + start;
  }

  /// False unless `address` starts a live allocation.
  bool free(std::uint64_t address) {
    if ((address & window_mask) != start || find(address, 1) == nullptr) return false;
    allocations_[(address >> window_bits) - first_allocation_window] = std::vector<std::byte>();
    return true;
  }

  /// Null unless one allocation holds the whole range.
  std::byte* find(std::uint64_t address, std::uint64_t bytes) {
    const std::uint64_t index = (address >> window_bits) - first_allocation_window;
    if (index >= allocations_.size()) return nullptr;
    std::vector<std::byte>& allocation = allocations_[index];
    const std::uint64_t offset = (address & window_mask) - start;
    return offset < allocation.size() && bytes <= allocation.size() - offset ? allocation.data() + offset : nullptr;
  }

 private:
  /// No better aligned than CUDA promises, and just short of a carry out of the low 32 bits.
  static constexpr std::uint64_t start = 0xFFFFFF00;

  std::vector<std::vector<std::byte>> allocations_;
};

}  // namespace attnjit::emulator
