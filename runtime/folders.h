#pragma once

#include <filesystem>

#include "attnjit/device.h"

namespace attnjit {

/// Where nothing names one and the user has no home of their own, it warns, and gives a path that cannot exist.
std::filesystem::path cache_folder(const DeviceOptions& options);
std::filesystem::path database_path(const DeviceOptions& options);

/// The default for an account whose home is `home`. The cache holds code that is run, so the home must be the user's
/// alone: service accounts are often given `/tmp`, `/` or a folder that they share.
std::filesystem::path cache_folder_of_account(const std::filesystem::path& home);

}  // namespace attnjit
