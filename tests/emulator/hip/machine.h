#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tests/emulator/hip/kernel.h"
#include "tests/emulator/machine/shared_memory.h"

namespace attnjit::hip_emulator {

struct Gpu {
  std::string architecture;

  bool is_gfx9() const { return architecture.starts_with("gfx9"); }
  std::size_t warp_size() const { return is_gfx9() ? 64 : 32; }
  int shared_bytes() const { return 1024 * (architecture == "gfx950" ? 160 : 64); }
};

/// The end of each, by its start.
using Allocations = std::map<std::uintptr_t, std::uintptr_t>;

bool is_allocated(const Allocations& allocations, std::uintptr_t address, std::size_t bytes);

struct Dispatch {
  const Kernel* kernel;
  const Gpu* gpu;
  std::array<unsigned, 3> grid;
  std::size_t threads, dynamic_shared_bytes;
  std::vector<std::uint64_t> parameters;
};

/// Runs the blocks one at a time. Throws a `Fault`.
void run(const Dispatch& dispatch, Allocations allocations);

// The rest serves a running kernel.

const Dispatch& running_dispatch();
const std::array<unsigned, 3>& running_block();
void check_access(std::uintptr_t address, std::size_t bytes, std::size_t alignment, emulator::Use use, int site);
[[noreturn]] void fault(std::string_view message, int site);

}  // namespace attnjit::hip_emulator
