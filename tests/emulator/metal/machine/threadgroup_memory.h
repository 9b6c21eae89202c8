#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace attnjit::metal_emulator {

/// A threadgroup's variables. Races are found from the barriers, not from the order in which threads happened to run.
class ThreadgroupMemory {
 public:
  ThreadgroupMemory();

  /// Forgets the variables.
  void start_kernel() { variables_.clear(); }
  /// Makes the variables unwritten.
  void start_threadgroup();
  /// The same memory for every call from one site. Throws a `Fault` beyond 32 KiB.
  void* variable(int site, std::size_t bytes);

  void threadgroup_barrier();
  void simdgroup_barrier(int simd) { simd_barriers_.at(static_cast<std::size_t>(simd)) = ++clock_; }

  /// What is wrong with the access, or null.
  const char* access(int thread, std::uintptr_t address, std::size_t bytes, bool is_store);

 private:
  /// Stands for one thread, or for several since the last barrier that ordered them all.
  struct Access {
    static constexpr std::int16_t several = -1;

    std::int64_t time = 0;
    std::int16_t thread = 0;
    std::int16_t simd = 0;
  };
  /// Of two bytes.
  struct Cell {
    Access write, read;
  };
  struct Variable {
    int site;
    std::size_t bytes;
    std::vector<Cell> cells;
  };

  bool is_settled(const Access& access) const;

  std::vector<std::byte> storage_;
  std::vector<Variable> variables_;
  std::int64_t clock_ = 1;
  std::int64_t start_ = 0;    ///< The times at which the threadgroup started,
  std::int64_t barrier_ = 0;  ///< and passed its last barrier.
  std::array<std::int64_t, 32> simd_barriers_{};
};

}  // namespace attnjit::metal_emulator
