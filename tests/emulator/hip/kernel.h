#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace attnjit::hip_emulator {

/// The one kernel of a module of AMDGPU's LLVM IR, translated for the host.
struct Kernel {
  struct Parameter {
    std::size_t offset, bytes;
  };
  struct Variable {
    std::string name;
    std::size_t bytes;
    std::uintptr_t address = 0;
  };

  std::string name;
  std::string architecture;  ///< Empty if the IR names none.
  std::vector<Parameter> parameters;
  std::size_t least_threads = 1, most_threads = 1024;
  std::vector<std::size_t> shared_bytes;  ///< Of each variable, or 0 for the one that a launch sizes.
  std::vector<Variable> variables;        ///< In global memory.
  std::vector<std::string> sites;         ///< The source line of each call into the emulator.
  void (*entry)(const void* parameters) = nullptr;
  std::shared_ptr<void> code;
};

/// From bitcode or text, which may follow a code object. Throws a `Fault`.
Kernel load_kernel(const char* image);

}  // namespace attnjit::hip_emulator
