#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "generator/kernel/family.h"

namespace attnjit {

/// Text by file name.
using Files = std::map<std::string, std::string>;

/// The generator's half of a back end. runtime/backends.h has the other.
struct Generator {
  Target::Api api;
  bool is_gpu;
  std::vector<const Family*> families;
  std::vector<const Family*> wave64_families{};  ///< The same, for a target whose warps have 64 lanes.
  std::string_view language;                     ///< What its targets' names start with.
  std::string_view extension;                    ///< Of an emitted source.
  /// The device whose target `language` alone names. Empty if `parse_target` reads that too.
  std::string_view device{};
  /// Nothing for a name that it does not know.
  std::optional<Target> (*parse_target)(std::string_view name);
  /// A target of the same architecture that takes other kernels, where there can be one.
  std::optional<Target> (*variant)(const Target& target) = nullptr;
  /// The kernel of a fill step, where the API has no call for it.
  std::string fill_source{};
  /// Takes the place of the plain sources and launch.json, where an export holds more.
  Files (*export_files)(const Program& program, const Problem& problem) = nullptr;
};

std::span<const Generator> generators();
const Generator& generator_of(const Target& target);

/// The target, and those that share its architecture and yet take other kernels.
std::vector<Target> variants_of(const Target& target);

/// Throws if a step needs clusters or tensor maps that the target lacks, or fills a tensor that may not be written.
void check_program(const Program& program, const Problem& problem, const Target& target);

/// What `emit` writes to a folder.
Files export_program(const Program& program, const Problem& problem, const Target& target);

}  // namespace attnjit
