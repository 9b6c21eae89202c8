#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <type_traits>
#include <vector>

#include "machine/product_queue.h"
#include "ptx/program.h"

namespace attnjit::emulator {

struct Block;
struct Mbarrier;

template <class T>
using Lanes = std::array<T, warp_size>;

/// How a register holds a T.
template <class T>
using Stored = std::conditional_t<sizeof(T) < 4, std::uint32_t, T>;

template <class Visitor>
void for_each_lane(Mask lanes, const Visitor& visit) {
  for (; lanes != 0; lanes &= lanes - 1) visit(std::countr_zero(lanes));
}

/// A cp.async that its thread has not waited for.
struct PendingCopy {
  const std::byte* source = nullptr;
  std::uint32_t offset = 0;
  std::uint32_t group = 0;
  int source_bytes = 0;
  int bytes = 0;
  std::uint32_t ticket = 0;  ///< In the detector of global races.
};

/// A bulk copy to global memory that its thread has not waited for.
struct PendingStore {
  int lane = 0;
  std::uint32_t group = 0;
  std::uint32_t began = 0;   ///< In the race detector's time.
  std::uint32_t ticket = 0;  ///< In the detector of global races.
  bool is_reading = true;
  std::function<void()> land;  ///< Empty if it already has.
};

struct Warp {
  /// Lanes at the same instruction. The earliest path runs first, so those that diverged meet again.
  struct Path {
    std::uint32_t position = 0;
    Mask lanes = 0;
    bool stalled = false;  ///< At a collective instruction, waiting for other lanes, or after a failed poll.
  };

  /// A test of an mbarrier that failed.
  struct Poll {
    const Instruction* instruction = nullptr;
    const Mbarrier* barrier = nullptr;
    int lane = 0;
  };

  struct alignas(64) Row {
    Lanes<std::uint32_t> words;
  };

  template <class T>
  Lanes<Stored<T>>& lanes(Operand operand) {
    return *reinterpret_cast<Lanes<Stored<T>>*>(&rows[operand.row]);
  }

  std::uint64_t get(Operand operand, int lane) {
    return operand.wide ? lanes<std::uint64_t>(operand)[lane] : lanes<std::uint32_t>(operand)[lane];
  }

  void set(Operand operand, int lane, std::uint64_t value) {
    if (operand.wide) {
      lanes<std::uint64_t>(operand)[lane] = value;
    } else {
      lanes<std::uint32_t>(operand)[lane] = static_cast<std::uint32_t>(value);
    }
  }

  /// Handlers compute all 32 lanes, which vectorises, and keep the active ones.
  template <class T>
  void commit(Operand operand, const Lanes<T>& values, Mask active) {
    if (active == all_lanes) {
      lanes<T>(operand) = values;
    } else {
      blend(operand, values.data(), active);
    }
  }

  /// The lanes in which a predicate, negated or not, is true.
  Mask truth(Operand predicate);

  int thread(int lane) const { return index * warp_size + lane; }
  void start(Mask threads);
  bool can_run() const;
  /// Lets lanes that failed a poll try again.
  void wake();
  /// Runs until the warp must wait, or has spent about `budget` instructions. Returns how many it ran.
  std::int64_t run(std::int64_t budget);

  Block* block = nullptr;
  int index = 0;
  std::vector<Row> rows;
  Mask alive = 0;
  std::vector<Path> paths;  ///< Sorted by position, latest first.
  const Instruction* current = nullptr;
  bool parked = false;  ///< At a block barrier, or waiting for registers.
  bool asleep = false;  ///< While some lanes poll, the others hold back, so that they can meet again.
  Poll failed_poll;
  std::uint64_t clock = 0;  ///< Instructions run.
  Lanes<std::vector<PendingCopy>> copies;
  Lanes<std::uint32_t> committed_groups{};
  std::vector<PendingStore> stores;
  Lanes<std::uint32_t> committed_store_groups{};
  ProductQueue products;

 private:
  void blend(Operand operand, const void* values, Mask active);
  void add_path(Path path);
  void execute(Mask active);
  void poll(Path path, Mask active);
  void steer(Path path, Mask active);
};

}  // namespace attnjit::emulator
