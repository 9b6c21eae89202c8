#include "runtime/folders.h"

#include <vector>

#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/errors.h"
#include "support/fork.h"
#include "support/text.h"

namespace attnjit {
namespace fs = std::filesystem;
namespace {

fs::path cache_folder_in(const fs::path& home) { return home / ".cache" / "attnjit"; }

/// Empty if the user has no account, as in many containers.
fs::path home_of_account() {
  const ForkBarrier barrier;
  passwd account{};
  passwd* found = nullptr;
  std::vector<char> strings(1 << 14);
  getpwuid_r(geteuid(), &account, strings.data(), strings.size(), &found);
  return found != nullptr ? account.pw_dir : "";
}

}  // namespace

fs::path cache_folder_of_account(const fs::path& home) {
  struct stat status{};
  if (home.is_absolute() && stat(home.c_str(), &status) == 0 && status.st_uid == geteuid() &&
      (status.st_mode & (S_IWGRP | S_IWOTH)) == 0) {
    return cache_folder_in(home);
  }
  warn("HOME is not set, and this user has no private home folder, so nothing is cached; set ATTNJIT_CACHE");
  return "/dev/null/attnjit";
}

fs::path cache_folder(const DeviceOptions& options) {
  if (!options.cache_folder.empty()) return options.cache_folder;
  if (const auto folder = environment("ATTNJIT_CACHE")) return *folder;
  if (const auto folder = environment("XDG_CACHE_HOME")) return fs::path(*folder) / "attnjit";
  if (const auto home = environment("HOME")) return cache_folder_in(*home);
  return cache_folder_of_account(home_of_account());
}

fs::path database_path(const DeviceOptions& options) {
  return options.database.empty() ? cache_folder(options) / "tuning.db" : fs::path(options.database);
}

}  // namespace attnjit
