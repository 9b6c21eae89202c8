#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "generator/kernel/size.h"

namespace attnjit {

/// One 64-bit word of what a kernel receives.
struct Argument {
  enum class Kind : std::uint8_t {
    tensor,   ///< The address of operand `index`.
    scratch,  ///< The address `value` bytes into the workspace.
    size,     ///< `value`.
    param,    ///< Param `index`, as an i32 or f32 in the low half.
  };

  Kind kind;
  int index = 0;  ///< Negative on a scratch or size that must not be merged with an equal one.
  Size value{};

  bool operator==(const Argument&) const = default;
};

/// One kernel, run over a one-dimensional grid of independent work items.
struct Step {
  std::string name;  ///< Also its entry point. Steps of one name have one source.
  std::string source{};
  std::vector<Argument> arguments{};
  Size grid{};           ///< The step is skipped where this is zero.
  int threads = 1;       ///< Of a GPU's work item.
  int shared_bytes = 0;  ///< Of a GPU's work item.
};

/// All that a back end needs to run a problem. It holds no code of its own, and knows nothing of attention.
struct Program {
  std::vector<Step> steps;
  Size workspace_bytes;

  /// Sets aside an aligned part of the workspace, and returns its offset.
  Size reserve(const Size& bytes);
};

inline constexpr std::int64_t workspace_alignment = 256;

/// The launch description, as JSON.
std::string describe(const Program& program, const Problem& problem);

}  // namespace attnjit
