#include "support/input_file.h"

#include <algorithm>
#include <cerrno>
#include <system_error>

#include <sys/stat.h>

#include "support/errors.h"

namespace attnjit {
namespace {

constexpr std::size_t piece_bytes = 1 << 14;
/// The record of a plan holds its spec, in which JSON may spend six bytes on one.
constexpr std::size_t longest_line_mib = 16;

}  // namespace

InputFile::InputFile(const std::filesystem::path& path) : name_(path.string()), file_(std::fopen(path.c_str(), "rb")) {
  if (!file_) reject_with_errno();
}

void InputFile::reject_with_errno() const {
  reject("cannot read '{}': {}", name_, std::generic_category().message(errno));
}

std::optional<std::uint64_t> InputFile::size() const {
  struct stat status{};
  if (fstat(fileno(file_.get()), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return status.st_size;
}

std::size_t InputFile::fill(std::span<std::byte> bytes) {
  const std::size_t count = std::fread(bytes.data(), 1, bytes.size(), file_.get());
  if (std::ferror(file_.get()) != 0) reject_with_errno();
  return count;
}

std::string InputFile::read(std::size_t limit) {
  std::string bytes;
  while (bytes.size() < limit && std::feof(file_.get()) == 0) {
    const std::size_t filled = bytes.size();
    bytes.resize(filled + std::min(limit - filled, std::max(filled, piece_bytes)));
    bytes.resize(filled + fill(std::as_writable_bytes(std::span(bytes).subspan(filled))));
  }
  return bytes;
}

void read_lines(const std::string& file, const std::function<void(const std::string&, std::size_t)>& take) {
  InputFile input(file == "-" ? "/dev/stdin" : file);
  std::string line;
  std::size_t number = 1;
  const auto finish_line = [&] {
    try {
      if (line.find_first_not_of(" \t\r") != std::string::npos) take(line, number);
    } catch (const Error& error) {
      reject("{}:{}: error: {}", file, number, error.what());
    }
    line.clear();
    ++number;
  };
  for (std::string piece = input.read(piece_bytes); !piece.empty(); piece = input.read(piece_bytes)) {
    for (std::size_t start = 0; start < piece.size();) {
      const std::size_t end = std::min(piece.find('\n', start), piece.size());
      line.append(piece, start, end - start);
      if (line.size() > longest_line_mib << 20)
        reject("{}:{}: error: a line may hold at most {} MiB", file, number, longest_line_mib);
      if (end < piece.size()) finish_line();
      start = end + 1;
    }
  }
  finish_line();
}

}  // namespace attnjit
