#include "tests/emulator/hip/machine.h"

#include <fmt/ranges.h>

#include "tests/emulator/machine/block.h"

namespace attnjit::hip_emulator {
namespace {

using emulator::Block;

struct {
  const Dispatch* dispatch = nullptr;
  const Allocations* allocations = nullptr;
  std::array<unsigned, 3> block{};
} running;

}  // namespace

bool is_allocated(const Allocations& allocations, std::uintptr_t address, std::size_t bytes) {
  const auto after = allocations.upper_bound(address);
  return after != allocations.begin() && address + bytes <= std::prev(after)->second;
}

void run(const Dispatch& dispatch, Allocations allocations) {
  const Kernel& kernel = *dispatch.kernel;
  for (const Kernel::Variable& variable : kernel.variables)
    allocations[variable.address] = variable.address + variable.bytes;
  const emulator::HostKernel on_host = {
      .threads = dispatch.threads,
      .warp_size = dispatch.gpu->warp_size(),
      .most_shared_bytes = dispatch.gpu->shared_bytes(),
      .run_thread = [&] { kernel.entry(dispatch.parameters.data()); },
      .describe_site = [&](int site) { return kernel.sites.at(static_cast<std::size_t>(site)); }};
  Block& block = Block::get();
  block.start_kernel(on_host);
  for (int variable = 0; const std::size_t bytes : kernel.shared_bytes)
    block.memory.variable(variable++, bytes != 0 ? bytes : dispatch.dynamic_shared_bytes);
  running = {&dispatch, &allocations};
  auto& [x, y, z] = running.block;
  for (z = 0; z < dispatch.grid[2]; ++z) {
    for (y = 0; y < dispatch.grid[1]; ++y) {
      for (x = 0; x < dispatch.grid[0]; ++x) block.run(fmt::format("block {} of '{}'", running.block, kernel.name));
    }
  }
}

const Dispatch& running_dispatch() { return *running.dispatch; }
const std::array<unsigned, 3>& running_block() { return running.block; }

void check_access(std::uintptr_t address, std::size_t bytes, std::size_t alignment, emulator::Use use, int site) {
  Block& block = Block::get();
  if ((address & (alignment - 1)) != 0) fault("a misaligned access", site);
  if (block.memory.covers(address)) {
    if (const char* problem = block.memory.access(static_cast<int>(block.thread()), address, bytes, use))
      fault(problem, site);
  } else if (!is_allocated(*running.allocations, address, bytes) && !block.has_on_stack(address)) {
    fault("an access outside any allocation", site);
  }
}

void fault(std::string_view message, int site) {
  Block::get().abandon(
      fmt::format("{}, in {}", message, running.dispatch->kernel->sites.at(static_cast<std::size_t>(site))));
}

}  // namespace attnjit::hip_emulator
