#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "fault.h"
#include "machine/global_memory.h"
#include "machine/global_race_detector.h"
#include "machine/launch.h"
#include "machine/mbarriers.h"
#include "machine/race_detector.h"
#include "machine/warp.h"
#include "machine/warpgroups.h"

namespace attnjit::emulator {

/// The state of one thread block, used again for each block of a launch.
struct Block {
  struct Barrier {
    Mask arrived = 0;  ///< One bit a warp.
    Mask waiting = 0;
    std::uint32_t expected_threads = 0;  ///< Zero means every live warp.
    std::uint32_t voters = 0;            ///< For bar.red.
    std::uint32_t votes = 0;
    Handler on_release = nullptr;  ///< Called for each waiting warp, while the counts still stand.
    RaceDetector::Clock clock;
  };

  Block(const Launch& of_launch, GlobalMemory& memory, Schedule chosen, bool finds_global_races);

  /// Throws Fault, whose message then says where it happened.
  void run(const Dimensions& index);

  /// Lets the waiting warps go if the barrier is complete.
  void try_release(Barrier& barrier);
  void retire(const Warp& warp);

  /// The host bytes behind an aligned access. A generic `space` and `address` are replaced by the specific ones.
  [[gnu::always_inline]] std::byte* locate(Space& space, std::uint64_t& address, int bytes, int thread) {
    if (space == Space::generic) resolve(space, address);
    std::byte* found = nullptr;
    const auto within = [&](std::byte* start, std::uint64_t size, std::uint64_t offset) {
      return offset < size && offset + bytes <= size ? start + offset : nullptr;
    };
    switch (space) {
      case Space::shared:
        found = within(shared.data(), shared.size(), address - shared_base);
        break;
      case Space::local:
        found = within(local.data() + thread * program.local_bytes, program.local_bytes, address);
        break;
      case Space::param:
        found = within(parameters.data(), parameters.size(), address);
        break;
      default:
        found = global.find(address, bytes);
    }
    if (found == nullptr || (address & (bytes - 1)) != 0) reject_access(space, address, bytes, thread);
    return found;
  }

  /// Checks and records a whole warp's read of shared memory. Returns offsets into `shared`, zero for idle lanes.
  Lanes<std::uint32_t> read_shared(Warp& warp, const Instruction& instruction, Operand base, Mask active, int bytes);

  /// The offset of a range that must lie in shared memory, whose address is in `space`.
  std::uint32_t locate_shared(Space space, std::uint64_t address, std::uint32_t bytes, int alignment, int thread);

  std::uint32_t shared_offset(const std::byte* place) const {
    return static_cast<std::uint32_t>(place - shared.data());
  }
  [[noreturn]] void reject_access(Space space, std::uint64_t address, int bytes, int thread) const;

  const Launch& launch;
  const Program& program;
  GlobalMemory& global;
  Schedule schedule;
  std::vector<std::byte> parameters;
  std::vector<std::byte> shared;
  std::vector<std::byte> local;
  std::vector<Warp> warps;
  RaceDetector races;
  GlobalRaceDetector global_races;
  std::array<Barrier, 16> barriers;
  Mbarriers mbarriers;
  Warpgroups warpgroups;
  std::uint64_t nanoseconds = 0;  ///< One for each instruction of any warp.

 private:
  static void resolve(Space& space, std::uint64_t& address) {
    switch (address >> window_bits) {
      case shared_window:
        space = Space::shared;
        break;
      case local_window:
        space = Space::local;
        break;
      case param_window:
        space = Space::param;
        break;
      default:
        space = Space::global;
        return;
    }
    address &= window_mask;
  }

  void fill_constant_rows(Warp& warp) const;
  Warp* next_warp();
  bool wake_pollers();
  void run_warps();
  void finish();
  /// Throws a fault on behalf of a warp that is not running.
  [[noreturn]] void blame(const Warp& warp, Fault::Kind kind, int lane, const std::string& detail);
  [[noreturn]] void report_deadlock();
  std::string describe_waits();

  Mask live_warps_ = 0;
  std::size_t turn_ = 0;  ///< The warp that ran last.
  std::uint64_t random_ = 1;
  std::string stall_;  ///< What each warp waited for when the block last stalled.
};

/// The address in one lane of an instruction's address operand.
inline std::uint64_t address_in(Warp& warp, Operand base, std::int64_t offset, int lane) {
  const std::uint64_t sum = warp.get(base, lane) + offset;
  return base.wide ? sum : static_cast<std::uint32_t>(sum);
}

}  // namespace attnjit::emulator
