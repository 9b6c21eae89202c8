#include "machine/threadgroup_memory.h"

#include <algorithm>

#include "machine/fault.h"
#include "support/arithmetic.h"

namespace attnjit::metal_emulator {
namespace {

constexpr std::int64_t most_bytes = 32 * 1024;
constexpr std::size_t most_variables = 16;
/// Between variables, so that an overrun of one does not land in the next.
constexpr std::size_t spacing = 1 << 17;

}  // namespace

ThreadgroupMemory::ThreadgroupMemory() : storage_(most_variables * spacing) {}

void ThreadgroupMemory::start_threadgroup() {
  threadgroup_barrier();
  start_ = clock_;
}

void* ThreadgroupMemory::variable(int site, std::size_t bytes) {
  const auto index =
      static_cast<std::size_t>(std::ranges::find(variables_, site, &Variable::site) - variables_.begin());
  if (index == variables_.size()) {
    variables_.push_back({site, bytes, std::vector<Cell>(bytes / 2 + 1)});
    std::int64_t total = 0;
    for (const Variable& known : variables_) total += round_up(static_cast<std::int64_t>(known.bytes), 16);
    if (total > most_bytes || index == most_variables) throw Fault("threadgroup memory exceeds 32 KiB or 16 variables");
  }
  return &storage_[index * spacing];
}

void ThreadgroupMemory::threadgroup_barrier() { barrier_ = ++clock_; }

// Whether a barrier lies between the access and any other by its SIMD-group.
bool ThreadgroupMemory::is_settled(const Access& access) const {
  return access.simd != Access::several && access.time < simd_barriers_[static_cast<std::size_t>(access.simd)];
}

const char* ThreadgroupMemory::access(int thread, std::uintptr_t address, std::size_t bytes, bool is_store) {
  const std::size_t offset = address - reinterpret_cast<std::uintptr_t>(storage_.data());
  if (offset / spacing >= variables_.size() || offset % spacing + bytes > variables_[offset / spacing].bytes)
    return "an access beyond a threadgroup variable";
  const Access now{clock_, static_cast<std::int16_t>(thread), static_cast<std::int16_t>(thread / 32)};
  const auto precedes = [&](const Access& earlier) {
    return earlier.time < barrier_ || earlier.thread == now.thread || (earlier.simd == now.simd && is_settled(earlier));
  };
  Cell* cells = &variables_[offset / spacing].cells[offset % spacing / 2];
  for (Cell* cell = cells; cell < cells + (bytes + 1) / 2; ++cell) {
    if (!precedes(cell->write)) return "a race in threadgroup memory: no barrier follows another thread's write";
    if (is_store) {
      if (!precedes(cell->read)) return "a race in threadgroup memory: no barrier follows another thread's read";
      cell->write = now;
    } else if (cell->write.time < start_) {
      return "a read of threadgroup memory that nothing has written";
    } else if (precedes(cell->read)) {
      cell->read = now;
    } else {
      cell->read = {clock_, Access::several, cell->read.simd == now.simd ? now.simd : Access::several};
    }
  }
  return nullptr;
}

}  // namespace attnjit::metal_emulator
