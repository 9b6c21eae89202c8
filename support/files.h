#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

namespace attnjit {

/// The first `limit` bytes of a file or pipe.
std::string read_file(const std::filesystem::path& path, std::size_t limit = SIZE_MAX);

/// Writes the pieces in order. A regular file appears whole or not at all, and the old one survives a failure.
void write_file(const std::filesystem::path& path, const std::vector<std::string_view>& pieces);

/// Adds a line, whole or not at all. Processes may share the file, and a last line that lacks its end is given one.
std::error_code append_line(const std::filesystem::path& path, std::string_view line);

/// The folder of the executable or shared library that holds this code.
std::filesystem::path module_folder();

}  // namespace attnjit
