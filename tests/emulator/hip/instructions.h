#pragma once

#include <array>
#include <cstddef>
#include <cstring>
#include <string_view>

namespace attnjit::hip_emulator {

/// An intrinsic's arguments, and in the place of the first its result. A bool is an int. A barrier's one argument says
/// whether it orders memory.
struct alignas(32) Operands {
  static constexpr unsigned bytes = 32;

  template <class T>
  T get(std::size_t index) const {
    T value;
    std::memcpy(&value, slots[index].data(), sizeof value);
    return value;
  }
  template <class T>
  void give(const T& result) {
    std::memcpy(slots[0].data(), static_cast<const void*>(&result), sizeof result);
  }

  std::array<std::array<std::byte, bytes>, 6> slots;
};

using Instruction = void (*)(Operands& operands, int site);

/// By what follows "llvm.amdgcn.". Null if the emulator lacks it.
Instruction find_instruction(std::string_view name);

}  // namespace attnjit::hip_emulator
