#pragma once

#include <filesystem>
#include <string>

#include "generator/candidates.h"

namespace attnjit {

struct Selection {
  Candidate candidate;
  std::string source;  ///< As in `KernelChoice`.
};

/// What the user forced; else the database's winner for these sizes, or its nearest; else the cost model's choice.
/// A database that cannot be read gives a warning, and a record that is no longer legal is a miss.
Selection select_kernel(const Request& request, const Sizes& sizes, const Restriction& restriction,
                        const std::filesystem::path& database);

}  // namespace attnjit
