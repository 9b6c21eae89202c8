#pragma once

#include <llvm/IR/Module.h>

#include "tests/emulator/hip/kernel.h"

namespace attnjit::hip_emulator {

inline constexpr const char* entry_name = "emulated_entry";

/// Makes a module the host's: AMD's intrinsics become calls of instructions.h, and each access to memory is checked
/// first. Address spaces stay, since the host takes them all for one. Gives all of a kernel but its addresses.
Kernel translate(llvm::Module& module, const llvm::DataLayout& host_layout, const llvm::Triple& host);

}  // namespace attnjit::hip_emulator
