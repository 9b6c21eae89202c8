#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <memory>
#include <new>
#include <string>
#include <vector>

#include <sys/mman.h>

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

  /// The new bytes are 0xFF, a NaN in every float type. Beyond 1 GiB they are zero, and take no room until written.
  std::uint64_t allocate(std::uint64_t bytes) {
    void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    allocations_.push_back({{static_cast<std::byte*>(memory), [bytes](void* all) { munmap(all, bytes); }}, bytes});
    if (bytes <= std::uint64_t{1} << 30) std::memset(memory, 0xFF, bytes);
    return ((allocations_.size() - 1 + first_allocation_window) << window_bits) + start;
  }

  /// False unless `address` starts a live allocation.
  bool free(std::uint64_t address) {
    if ((address & window_mask) != start || find(address, 1) == nullptr) return false;
    allocations_[(address >> window_bits) - first_allocation_window] = {};
    return true;
  }

  /// Null unless one allocation holds the whole range.
  std::byte* find(std::uint64_t address, std::uint64_t bytes) {
    const std::uint64_t index = (address >> window_bits) - first_allocation_window;
    if (index >= allocations_.size()) return nullptr;
    const Allocation& allocation = allocations_[index];
    const std::uint64_t offset = offset_of(address);
    return offset < allocation.size && bytes <= allocation.size - offset ? allocation.data.get() + offset : nullptr;
  }

  /// From the start of its allocation.
  static std::uint64_t offset_of(std::uint64_t address) { return (address & window_mask) - start; }

  static std::string describe(std::uint64_t address) {
    std::array<char, 24> digits{};
    std::snprintf(digits.data(), digits.size(), "0x%llx", static_cast<unsigned long long>(address));
    return std::string("global address ") + digits.data();
  }

 private:
  /// No better aligned than CUDA promises, and just short of a carry out of the low 32 bits.
  static constexpr std::uint64_t start = 0xFFFFFF00;

  struct Allocation {
    std::shared_ptr<std::byte> data;
    std::uint64_t size = 0;
  };

  std::vector<Allocation> allocations_;
};

}  // namespace attnjit::emulator
