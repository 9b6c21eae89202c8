// The command line on a CPU back end that spoils chosen kernels, for the tests of `tune --json` and of qualify.
// $ATTNJIT_TEST_FAULTS is a folder. Each file is named after a fault, and holds a part of the source of its victims.

#include <filesystem>

#include "cli/command_line.h"
#include "runtime/cpu/backend.h"
#include "support/files.h"
#include "support/text.h"
#include "tests/tuning/faulty_backend.h"

namespace attnjit::test {
namespace {

std::string fault_of(const Step& step) {
  for (const auto& file : std::filesystem::directory_iterator(environment("ATTNJIT_TEST_FAULTS").value_or(""))) {
    if (step.source.find(read_file(file)) != std::string::npos) return file.path().filename().string();
  }
  return "none";
}

Device open_faulty(const std::string& /*id*/, const DeviceOptions& options) {
  const auto backend = std::make_shared<FaultyBackend>(cpu::open_backend(options), fault_of);
  return Device(std::make_shared<Device::State>("cpu", backend, options));
}

}  // namespace
}  // namespace attnjit::test

int main(int argc, char** argv) {
  return attnjit::cli::run_command_line({argv + 1, argv + argc}, attnjit::test::open_faulty);
}
