#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "runtime/database/database.h"

// Moving records between databases and text. The target changes only if every input is sound.

namespace attnjit {

/// One JSON object a line, in the order of the keys. Binaries have no text form.
std::string export_lines(const Database& database, const std::vector<std::string>& tables);

// Each returns how many records it read. The order of the inputs does not matter.
std::size_t import_lines(const std::filesystem::path& target, const std::vector<std::string>& files);
std::size_t merge_databases(const std::filesystem::path& target, const std::vector<std::string>& sources);

}  // namespace attnjit
