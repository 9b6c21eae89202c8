// Many commands in one process, which pays once for a GPU's context and for loading the compiler.

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <iostream>
#include <memory>
#include <optional>
#include <system_error>

#include <unistd.h>

#include "cli/commands.h"
#include "cli/json.h"
#include "runtime/device_state.h"
#include "support/errors.h"
#include "support/json.h"

namespace attnjit::cli {
namespace {

/// While it lives, standard output goes to a file.
class Capture {
 public:
  Capture() {
    if (!file_ || original_ < 0 || dup2(fileno(file_.get()), STDOUT_FILENO) < 0)
      fail("cannot capture a command's output: {}", std::generic_category().message(errno));
  }
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture() {
    dup2(original_, STDOUT_FILENO);
    close(original_);
  }

  std::string text() const {
    std::fflush(stdout);
    std::string text(static_cast<std::size_t>(std::max<off_t>(lseek(STDOUT_FILENO, 0, SEEK_END), 0)), '\0');
    if (pread(STDOUT_FILENO, text.data(), text.size(), 0) != std::ssize(text)) fail("cannot read a command's output");
    return text;
  }

 private:
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{std::tmpfile(), std::fclose};
  int original_ = dup(STDOUT_FILENO);
};

std::vector<std::string> arguments_in(const std::string& line, std::size_t number) {
  const nlohmann::json request = parse_json_object(line, fmt::format("line {}", number));
  const nlohmann::json words = request.value("arguments", nlohmann::json());
  if (!words.is_array() || !std::ranges::all_of(words, &nlohmann::json::is_string))
    reject(R"(line {} must be like {{"arguments": ["check", "causal"]}})", number);
  auto arguments = words.get<std::vector<std::string>>();
  if (!arguments.empty() && arguments.front() == "batch") reject("line {}: a batch cannot hold a batch", number);
  return arguments;
}

Json answer(const std::vector<std::string>& arguments, const DeviceOpener& opener) {
  const Capture capture;
  const int status = run_command_line(arguments, opener);
  return {{"status", status}, {"output", capture.text()}};
}

}  // namespace

void batch(const Options& options) {
  std::optional<Device> held;
  if (!options.device.empty()) held.emplace(options.open_device()).state()->backend->compiler();
  std::string line;
  for (std::size_t number = 1; std::getline(std::cin, line); ++number) {
    print_json(answer(arguments_in(line, number), options.opener));
    if (std::fflush(stdout) != 0) fail("cannot write to standard output");
  }
}

}  // namespace attnjit::cli
