#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace attnjit::emulator {

/// A `speculative_load` may be of memory that nothing has written, since its value may go unused.
enum class Use : int { load, store, speculative_load };  // NOLINT(performance-enum-size): kernels pass an int.

/// A block's variables. Races are found from the barriers, not from the order in which threads happened to run.
class SharedMemory {
 public:
  SharedMemory();

  /// Forgets the variables.
  void start_kernel(int warp_size, int most_bytes);
  /// Makes the variables unwritten.
  void start_block();
  /// The same memory for every call from one site. Throws a `Fault` beyond the most bytes.
  void* variable(int site, std::size_t bytes);
  /// Where the variable that a kernel asks for after `earlier` others will be.
  void* place(std::size_t earlier) { return &storage_.at(earlier * spacing); }
  bool covers(std::uintptr_t address) const { return offset_of(address) < storage_.size(); }

  void block_barrier();
  void warp_barrier(int warp) { warp_barriers_.at(static_cast<std::size_t>(warp)) = ++clock_; }

  /// What is wrong with the access, or null.
  const char* access(int thread, std::uintptr_t address, std::size_t bytes, Use use);

 private:
  /// Stands for one thread, or for several since the last barrier that ordered them all.
  struct Access {
    static constexpr std::int16_t several = -1;

    std::int64_t time = 0;
    std::int16_t thread = 0;
    std::int16_t warp = 0;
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

  /// Between variables, so that an overrun of one does not land in the next.
  static constexpr std::size_t spacing = 1 << 18;

  std::size_t offset_of(std::uintptr_t address) const {
    return address - reinterpret_cast<std::uintptr_t>(storage_.data());
  }
  bool is_settled(const Access& access) const;

  std::vector<std::byte> storage_;
  std::vector<Variable> variables_;
  int warp_size_ = 32;
  int most_bytes_ = 0;
  std::int64_t clock_ = 1;
  std::int64_t start_ = 0;    ///< The times at which the block started,
  std::int64_t barrier_ = 0;  ///< and passed its last barrier.
  std::array<std::int64_t, 32> warp_barriers_{};
};

}  // namespace attnjit::emulator
