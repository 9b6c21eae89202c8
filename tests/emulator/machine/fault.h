#pragma once

#include <stdexcept>

namespace attnjit::emulator {

/// What a kernel did wrong, or what the compiler refuses.
struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace attnjit::emulator
