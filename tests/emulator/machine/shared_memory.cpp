#include "tests/emulator/machine/shared_memory.h"

#include <algorithm>

#include <fmt/format.h>

#include "support/arithmetic.h"
#include "tests/emulator/machine/fault.h"

namespace attnjit::emulator {
namespace {

constexpr std::size_t most_variables = 16;

}  // namespace

SharedMemory::SharedMemory() : storage_(most_variables * spacing) {}

void SharedMemory::start_kernel(int warp_size, int most_bytes) {
  variables_.clear();
  warp_size_ = warp_size;
  most_bytes_ = most_bytes;
}

void SharedMemory::start_block() {
  block_barrier();
  start_ = clock_;
}

void* SharedMemory::variable(int site, std::size_t bytes) {
  const auto index =
      static_cast<std::size_t>(std::ranges::find(variables_, site, &Variable::site) - variables_.begin());
  if (index == variables_.size()) {
    variables_.push_back({site, bytes, std::vector<Cell>(bytes / 2 + 1)});
    std::int64_t total = 0;
    for (const Variable& known : variables_) total += round_up(static_cast<std::int64_t>(known.bytes), 16);
    if (total > most_bytes_ || index == most_variables)
      throw Fault(fmt::format("shared memory exceeds {} KiB or {} variables", most_bytes_ / 1024, most_variables));
  }
  return place(index);
}

void SharedMemory::block_barrier() { barrier_ = ++clock_; }

// Whether a barrier lies between the access and any other by its warp.
bool SharedMemory::is_settled(const Access& access) const {
  return access.warp != Access::several && access.time < warp_barriers_[static_cast<std::size_t>(access.warp)];
}

const char* SharedMemory::access(int thread, std::uintptr_t address, std::size_t bytes, Use use) {
  const std::size_t offset = offset_of(address);
  if (offset / spacing >= variables_.size() || offset % spacing + bytes > variables_[offset / spacing].bytes)
    return "an access beyond a shared variable";
  const Access now{clock_, static_cast<std::int16_t>(thread), static_cast<std::int16_t>(thread / warp_size_)};
  const auto precedes = [&](const Access& earlier) {
    return earlier.time < barrier_ || earlier.thread == now.thread || (earlier.warp == now.warp && is_settled(earlier));
  };
  Cell* cells = &variables_[offset / spacing].cells[offset % spacing / 2];
  for (Cell* cell = cells; cell < cells + (bytes + 1) / 2; ++cell) {
    if (!precedes(cell->write)) return "a race in shared memory: no barrier follows another thread's write";
    if (use == Use::store) {
      if (!precedes(cell->read)) return "a race in shared memory: no barrier follows another thread's read";
      cell->write = now;
    } else if (use == Use::load && cell->write.time < start_) {
      return "a read of shared memory that nothing has written";
    } else if (precedes(cell->read)) {
      cell->read = now;
    } else {
      cell->read = {clock_, Access::several, cell->read.warp == now.warp ? now.warp : Access::several};
    }
  }
  return nullptr;
}

}  // namespace attnjit::emulator
