#pragma once

#include <array>
#include <deque>
#include <functional>
#include <string>

#include "tests/emulator/machine/fiber.h"
#include "tests/emulator/machine/shared_memory.h"

namespace attnjit::emulator {

/// Where a thread waits.
struct Stop {
  enum class Kind : std::uint8_t { end, exchange, warp_barrier, block_barrier };

  Kind kind = Kind::end;
  bool orders_memory = false;
  int site = 0;  ///< Tells apart the places where lanes meet.

  bool operator==(const Stop&) const = default;
};

/// A kernel that was compiled for the host.
struct HostKernel {
  std::size_t threads, warp_size;
  int most_shared_bytes;
  std::function<void()> run_thread;
  std::function<std::string(int site)> describe_site;
};

/// Runs blocks with each thread on a fiber. A warp runs until its next block barrier. Within it, each lane in turn runs
/// until the lanes next meet. There is one in an emulator, which its caller guards.
class Block {
 public:
  static constexpr std::size_t most_exchanged_bytes = 128;

  static Block& get();

  /// The kernel must outlive its runs.
  void start_kernel(const HostKernel& kernel);
  /// Throws a `Fault`. `name` says which block it is.
  void run(const std::string& name);

  // The rest is called on a fiber.

  std::size_t thread() const { return thread_; }
  std::size_t lane() const { return thread_ & (kernel_->warp_size - 1); }
  std::size_t warp() const { return thread_ / kernel_->warp_size; }
  bool has_on_stack(std::uintptr_t address) const { return fibers_[thread_].has_on_stack(address); }

  void wait(Stop stop);
  /// Waits for all lanes, and returns their values side by side. They last until the lane's next meeting.
  const void* exchange(const void* value, std::size_t bytes, int site);
  /// The fiber is never resumed.
  [[noreturn]] void abandon(std::string fault);

  SharedMemory memory;

 private:
  Block() = default;

  Stop run_warp(std::size_t warp);
  Stop run_lane(std::size_t thread);
  void check_same(const Stop& first, const Stop& other) const;

  const HostKernel* kernel_ = nullptr;
  std::deque<Fiber> fibers_;
  std::size_t thread_ = 0;
  std::size_t meetings_ = 0;
  Stop stop_;
  std::string fault_;
  alignas(32) std::array<std::array<std::byte, 64 * most_exchanged_bytes>, 2> exchanged_{};
};

}  // namespace attnjit::emulator
