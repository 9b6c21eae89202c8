#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

namespace attnjit {

/// A file or pipe, read in pieces, so that a wrong one is refused before it fills the memory.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);

  /// Unknown for a pipe.
  std::optional<std::uint64_t> size() const;
  /// Returns how many bytes there were, which is too few only at the end.
  std::size_t fill(std::span<std::byte> bytes);
  /// The next `limit` bytes, or as many as there are.
  std::string read(std::size_t limit);

 private:
  struct Close {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  [[noreturn]] void reject_with_errno() const;

  std::string name_;
  std::unique_ptr<std::FILE, Close> file_;
};

/// Passes `take` each line that is not blank, with its number, and puts the line's place before what it throws.
/// "-" is standard input.
void read_lines(const std::string& file, const std::function<void(const std::string&, std::size_t)>& take);

}  // namespace attnjit
