#pragma once

#include <filesystem>
#include <optional>

namespace attnjit {

/// The cores that the process may be scheduled on.
int allowed_cores();

/// As many of those as its cgroup's quota and $OMP_NUM_THREADS allow.
int default_threads();

/// The cores' worth of time that the process's cgroup (v1 or v2) and those above it grant. `root` holds `proc`.
std::optional<double> cpu_quota(const std::filesystem::path& root = "/");

}  // namespace attnjit
