#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace attnjit::emulator {

/// PTX that is malformed, or that the emulator does not know.
struct InvalidPtx : std::runtime_error {
  InvalidPtx(int line, const std::string& problem)
      : std::runtime_error("PTX line " + std::to_string(line) + ": " + problem) {}
};

/// A mistake made by a running kernel. The block that catches it adds where it happened.
struct Fault : std::runtime_error {
  enum class Kind : std::uint8_t {
    out_of_bounds,
    misaligned,
    unwritten,
    race,
    global_race,
    deadlock,
    illegal,
    trap,
    in_flight
  };

  Fault(Kind what, int in_lane, const std::string& detail) : std::runtime_error(detail), kind(what), lane(in_lane) {}

  Kind kind;
  int lane;
};

}  // namespace attnjit::emulator
