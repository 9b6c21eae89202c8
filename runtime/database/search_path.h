#pragma once

#include <filesystem>
#include <functional>

#include "runtime/database/database.h"

namespace attnjit {

/// Passes `read` the user's database, those of $ATTNJIT_DB and then the installed one, until it returns true.
/// A database that cannot be read is passed over with a warning.
void consult_databases(const std::filesystem::path& users, const std::function<bool(const Database&)>& read);

/// The related winners of all those databases, nearest to `key` first.
std::vector<Winner> nearest_winners(const std::filesystem::path& users, const TuningKey& key);

}  // namespace attnjit
