#pragma once

#include <array>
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

/// How Hopper's copy engine sees a tensor of 16-bit elements: innermost axis first, swizzled by 128 bytes in shared
/// memory. All but `box` are positions among a step's arguments.
struct TensorMap {
  static constexpr std::size_t rank = 4;

  std::size_t condition = 0;  ///< Where this is zero, the kernel does without the map.
  std::size_t address = 0;
  std::array<std::size_t, rank> extents{};
  std::array<std::size_t, rank - 1> stride_bytes{};
  std::array<int, rank> box{};
};

/// One kernel, run over a one-dimensional grid of independent work items.
struct Step {
  std::string name;  ///< Also its entry point. Steps of one name have one source.
  std::string source{};
  std::vector<Argument> arguments{};
  Size grid{};                           ///< The step is skipped where this is zero.
  int threads = 1;                       ///< Of a GPU's work item.
  int shared_bytes = 0;                  ///< Of a GPU's work item.
  std::vector<TensorMap> tensor_maps{};  ///< Together, the kernel's second parameter.
  /// The next step may start before this one ends, since it waits for that itself.
  bool admits_next = false;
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
