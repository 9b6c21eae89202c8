#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "tests/emulator/machine/fault.h"

namespace attnjit::metal_emulator {

using emulator::Fault;

/// A kernel as the CPU calls it, with the address of its arguments.
struct Entry {
  void* address = nullptr;
};

/// A buffer that the encoder was told of.
struct Resident {
  std::uintptr_t begin, end;
  bool is_writable;
};

struct Dispatch {
  std::vector<std::uint64_t> arguments;
  std::vector<Resident> residents;
  std::size_t threadgroups = 0;
  std::size_t threads = 0;
};

/// Runs the threadgroups one at a time, each thread on a fiber. Throws a `Fault`. Thread-safe.
void run(const Entry& entry, const Dispatch& dispatch);

}  // namespace attnjit::metal_emulator
