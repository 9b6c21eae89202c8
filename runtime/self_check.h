#pragma once

#include <filesystem>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "attnjit/device.h"
#include "generator/candidates.h"

namespace attnjit {

/// What the self-checks of one device have found.
struct SelfCheckMemory {
  std::filesystem::path folder;
  std::mutex mutex{};                           ///< Held throughout a check, so that concurrent plans run it once.
  std::map<std::string, std::string> faults{};  ///< Empty for a pass.
};

/// The first of `ranked` whose family needs no self-check, or passes one: on this device and a small problem, it agrees
/// with a family that needs none. Warns of each family that it passes over.
Candidate first_sound(const Device& device, const Request& request, std::span<const Candidate> ranked);

/// Every step that `first_sound` may run, and those of every candidate that it may return.
std::vector<Step> steps_of_first_sound(const Request& request, std::span<const Candidate> ranked);

}  // namespace attnjit
