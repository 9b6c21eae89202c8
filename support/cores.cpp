#include "support/cores.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <fstream>
#include <sstream>
#include <thread>

#ifdef __linux__
#include <sched.h>
#include <unistd.h>
#endif

#include "support/arithmetic.h"
#include "support/errors.h"
#include "support/text.h"

namespace attnjit {
namespace fs = std::filesystem;
namespace {

bool lists_cpu(std::string_view controllers) { return std::ranges::count(split(controllers, ','), "cpu") != 0; }

/// A line is "ID:CONTROLLERS:PATH", and that of version 2 names no controller.
std::optional<fs::path> own_cgroup(const fs::path& root, bool is_version_2) {
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string id, controllers, path;
       std::getline(file, id, ':') && std::getline(file, controllers, ':') && std::getline(file, path);) {
    if (is_version_2 ? controllers.empty() : lists_cpu(controllers)) return path;
  }
  return std::nullopt;
}

/// No limit is "max" in version 2 and -1 in version 1.
double quota_in(const fs::path& cgroup, bool is_version_2) {
  double quota = 0;
  double period = 0;
  if (is_version_2) {
    std::ifstream(cgroup / "cpu.max") >> quota >> period;
  } else {
    std::ifstream(cgroup / "cpu.cfs_quota_us") >> quota;
    std::ifstream(cgroup / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : infinity;
}

/// OpenMP takes a list, of which the first entry is for the outermost level.
double openmp_threads() {
  const std::optional<std::string> text = environment("OMP_NUM_THREADS");
  if (!text) return infinity;
  std::istringstream list(*text);
  std::int64_t threads = 0;
  if (char next = ','; list >> threads && threads > 0 && (!(list >> next) || next == ','))
    return static_cast<double>(threads);
  warn(fmt::format("OMP_NUM_THREADS must be a positive number, but is '{}'; going on without it", *text));
  return infinity;
}

}  // namespace

int allowed_cores() {
#ifdef __linux__
  if (std::array<cpu_set_t, 8> sets{}; sched_getaffinity(getpid(), sizeof sets, sets.data()) == 0)
    return CPU_COUNT_S(sizeof sets, sets.data());
#endif
  return static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U));
}

int default_threads() {
  return static_cast<int>(
      std::min({static_cast<double>(allowed_cores()), std::ceil(cpu_quota().value_or(infinity)), openmp_threads()}));
}

std::optional<double> cpu_quota(const fs::path& root) {
  double least = infinity;
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    // "ID PARENT DEVICE ROOT MOUNT_POINT ... - TYPE SOURCE OPTIONS"
    const std::vector<std::string> fields = split(line, ' ');
    if (fields.size() < 8) continue;
    const std::string& type = fields[fields.size() - 3];
    const bool is_version_2 = type == "cgroup2";
    if (!is_version_2 && (type != "cgroup" || !lists_cpu(fields.back()))) continue;
    // A container's mount may show just its own part of the hierarchy.
    const fs::path below = own_cgroup(root, is_version_2).value_or("").lexically_relative(fields[3]);
    if (below.empty() || *below.begin() == "..") continue;
    fs::path cgroup = root / fs::path(fields[4]).relative_path();
    least = std::min(least, quota_in(cgroup, is_version_2));
    for (const fs::path& name : below) least = std::min(least, quota_in(cgroup /= name, is_version_2));
  }
  return std::isinf(least) ? std::nullopt : std::optional(least);
}

}  // namespace attnjit
