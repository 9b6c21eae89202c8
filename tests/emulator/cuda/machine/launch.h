#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "machine/global_memory.h"
#include "ptx/program.h"

namespace attnjit::emulator {

using Dimensions = std::array<std::uint32_t, 3>;

inline std::string describe(const Dimensions& at) {
  return "(" + std::to_string(at[0]) + "," + std::to_string(at[1]) + "," + std::to_string(at[2]) + ")";
}

/// Choices that hardware is free to make, and on which a correct kernel does not depend.
struct Schedule {
  enum class Order : std::uint8_t { ascending, descending, scattered };

  Order blocks;
  Order warps;
  int turn;  ///< Instructions before another warp runs.
  bool copies_land_early;
};

inline constexpr std::array<Schedule, 4> schedules = {{
    {Schedule::Order::ascending, Schedule::Order::ascending, 1 << 16, false},
    {Schedule::Order::descending, Schedule::Order::descending, 1 << 16, true},
    {Schedule::Order::scattered, Schedule::Order::ascending, 23, true},
    {Schedule::Order::scattered, Schedule::Order::scattered, 211, false},
}};

struct Launch {
  std::shared_ptr<const Program> program;
  Dimensions grid{};
  Dimensions block{};
  std::uint32_t dynamic_shared_bytes = 0;
  std::vector<std::byte> parameters;

  std::uint32_t threads() const { return block[0] * block[1] * block[2]; }
};

/// Runs the blocks one after another. Throws Fault.
void execute(const Launch& launch, GlobalMemory& memory, Schedule schedule, bool finds_global_races);

}  // namespace attnjit::emulator
