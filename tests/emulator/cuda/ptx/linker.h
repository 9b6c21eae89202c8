#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>

#include "ptx/program.h"

namespace attnjit::emulator {

/// The device addresses of a module's .global and .const variables.
using Addresses = std::unordered_map<std::string, std::uint64_t>;

/// A literal's bits as a value of `type`.
std::uint64_t literal_bits(const Argument& literal, Type type);

/// Throws InvalidPtx.
Program link_kernel(const Source& source, const Function& kernel, const Addresses& addresses);

}  // namespace attnjit::emulator
