#include "support/files.h"

#include <cerrno>
#include <cstdio>
#include <fstream>
#include <random>
#include <system_error>

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>
#ifdef __linux__
#include <link.h>
#endif

#include "support/errors.h"
#include "support/input_file.h"

namespace attnjit {
namespace fs = std::filesystem;
namespace {

std::error_code last_error() { return {errno, std::generic_category()}; }

std::error_code write_in_place(const fs::path& path, const std::vector<std::string_view>& pieces) {
  std::FILE* file = std::fopen(path.c_str(), "wb");
  if (file == nullptr) return last_error();
  std::error_code error;
  for (const std::string_view piece : pieces) {
    if (!error && !piece.empty() && std::fwrite(piece.data(), piece.size(), 1, file) != 1) error = last_error();
  }
  if (std::fclose(file) != 0 && !error) error = last_error();
  return error;
}

std::error_code write_all(int file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(file, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return last_error();
    if (written > 0) bytes.remove_prefix(static_cast<std::size_t>(written));
  }
  return {};
}

bool ends_in_mid_line(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  char last = '\n';
  file.seekg(-1, std::ios::end).get(last);
  return last != '\n';
}

}  // namespace

std::string read_file(const fs::path& path, std::size_t limit) { return InputFile(path).read(limit); }

void write_file(const fs::path& path, const std::vector<std::string_view>& pieces) {
  std::error_code error;
  std::error_code ignored;
  if (fs::is_other(path, ignored)) {
    error = write_in_place(path, pieces);  // A pipe or /dev/null must not be replaced.
  } else {
    const fs::path target = fs::exists(path, ignored) ? fs::canonical(path, ignored) : path;
    const fs::path draft = fmt::format("{}.{:08x}.tmp", target.string(), std::random_device()());
    error = write_in_place(draft, pieces);
    if (!error) fs::rename(draft, target, error);
    if (error) fs::remove(draft, ignored);
  }
  if (error) fail("cannot write '{}': {}", path.string(), error.message());
}

std::error_code append_line(const fs::path& path, std::string_view line) {
  const int file = open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
  if (file < 0) return last_error();
  // Without the lock, undoing a failed write could cut off another process's line.
  const bool is_alone = flock(file, LOCK_EX) == 0;
  const off_t length = lseek(file, 0, SEEK_END);
  std::error_code error =
      write_all(file, fmt::format("{}{}\n", length > 0 && ends_in_mid_line(path) ? "\n" : "", line));
  if (std::error_code ignored; error && is_alone && length >= 0)
    fs::resize_file(path, static_cast<std::uintmax_t>(length), ignored);
  if (close(file) != 0 && !error) error = last_error();
  return error;
}

fs::path module_folder() {
  static const char marker = 0;
  Dl_info info{};
#ifdef __linux__
  // For an executable, dladdr reports argv[0], which need not be a path.
  link_map* module = nullptr;
  dladdr1(&marker, &info, reinterpret_cast<void**>(&module), RTLD_DL_LINKMAP);
  const char* name = module != nullptr && *module->l_name != '\0' ? module->l_name : "/proc/self/exe";
#else
  const char* name = dladdr(&marker, &info) != 0 ? info.dli_fname : ".";
#endif
  std::error_code ignored;
  return fs::weakly_canonical(name, ignored).parent_path();
}

}  // namespace attnjit
