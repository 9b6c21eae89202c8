#pragma once

#include <string>
#include <vector>

#include <CLI/CLI.hpp>

namespace attnjit::cli {

/// After `app` has failed to parse `arguments`: throws if an option that its command lacks has a right spelling.
void reject_misspelt_option(const CLI::App& app, const std::vector<std::string>& arguments);

}  // namespace attnjit::cli
