#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include "machine/warp.h"
#include "ptx/decoder.h"

namespace attnjit::emulator {

using u32 = std::uint32_t;
using u64 = std::uint64_t;

template <class T>
inline constexpr int width_of = 8 * sizeof(T);

inline void no_effect(Warp&, const Instruction&, Mask) {}

/// The low bits of `value` that `type` covers, extended by its sign if it has one.
inline u64 extend(u64 value, Type type) {
  const int spare = 64 - type.width * type.packed;
  return type.is_signed() ? static_cast<u64>(static_cast<std::int64_t>(value << spare) >> spare)
                          : value << spare >> spare;
}

template <class Operation, class Result, class... Sources, std::size_t... Index>
void apply_lanewise(Warp& warp, const Instruction& instruction, Mask active, std::index_sequence<Index...>) {
  const auto compute = [](const Stored<Sources>* __restrict... sources) {
    Lanes<Stored<Result>> result;  // Every lane is set.
    for (int lane = 0; lane < warp_size; ++lane) {
      result[lane] = static_cast<Stored<Result>>(Operation()(static_cast<Sources>(sources[lane])...));
    }
    return result;
  };
  warp.commit(instruction.operands[0], compute(warp.lanes<Sources>(instruction.operands[Index + 1]).data()...), active);
}

/// Binds the operands of `result = operation(sources...)` and returns its handler. The operation runs on inactive
/// lanes too, so it must accept any bits.
template <class Result, class... Sources, class Operation>
Handler lanewise(Decoder& decoder, Operation) {
  const auto type_of = [&](std::size_t bytes) {
    const Type written = decoder.instruction.type;
    if (bytes == 8) return written.width == 64 ? written : b64;
    return written.width == 64 ? b32 : written;
  };
  decoder.operands({type_of(sizeof(Result)), type_of(sizeof(Sources))...});
  return [](Warp& warp, const Instruction& instruction, Mask active) {
    apply_lanewise<Operation, Result, Sources...>(warp, instruction, active, std::index_sequence_for<Sources...>());
  };
}

/// Calls `choose` with a value of the C++ type that matches a PTX integer type.
template <class Chooser>
Handler with_integer(Type type, const Chooser& choose) {
  switch (type.width) {
    case 16:
      return type.is_signed() ? choose(std::int16_t{}) : choose(std::uint16_t{});
    case 32:
      return type.is_signed() ? choose(std::int32_t{}) : choose(u32{});
    case 64:
      return type.is_signed() ? choose(std::int64_t{}) : choose(u64{});
    default:
      return nullptr;
  }
}

}  // namespace attnjit::emulator
