#include "runtime/cuda/nvrtc.h"

#include <filesystem>

#include <fmt/ranges.h>

#include "runtime/driver/rtc.h"
#include "support/errors.h"
#include "support/text.h"

namespace attnjit::cuda {
namespace {

constexpr int oldest_major = 12;

std::vector<std::string> places_to_look(int newest) {
  if (const auto given = environment("ATTNJIT_NVRTC")) return {*given};
  std::vector<std::string> folders = split(environment("ATTNJIT_NVRTC_PATH").value_or(""), ':');
  folders.insert(folders.end(), {"", environment("CUDA_HOME").value_or("/usr/local/cuda") + "/lib64"});
  std::vector<std::string> places;
  for (int major = newest; major >= oldest_major; --major) {
    for (const std::filesystem::path folder : folders) places.push_back(folder / fmt::format("libnvrtc.so.{}", major));
  }
  return places;
}

}  // namespace

Nvrtc::Nvrtc(int newest) : library_("NVRTC (ATTNJIT_NVRTC may give its path)", places_to_look(newest)) {
  if (library_.function<int(int*, int*)>("nvrtcVersion")(&major_, &minor_) != 0) fail("NVRTC gives no version");
  // NVRTC opens its built-ins by name, and pip's copy has no search path to them. One that is loaded already is found.
  const std::filesystem::path builtins =
      library_.file_of("nvrtcVersion").replace_filename(fmt::format("libnvrtc-builtins.so.{}.{}", major_, minor_));
  if (exists(builtins)) builtins_.emplace("NVRTC's built-ins", std::vector{builtins.string()});
}

std::vector<std::string> Nvrtc::options(const std::string& architecture, bool line_info) const {
  std::vector<std::string> list = {"--gpu-architecture=" + architecture, "--std=c++20",
                                   "--device-as-default-execution-space", "--disable-warnings", "--ptxas-options=-v"};
  // Its own cache would load the driver, and a hit there would lose the log.
  if (std::pair(major_, minor_) >= std::pair(12, 9)) list.emplace_back("--no-cache");
  if (line_info) list.emplace_back("--generate-line-info");
  return list;
}

std::string Nvrtc::describe(const std::string& architecture, bool line_info) const {
  return fmt::format("NVRTC {}.{} {}", major_, minor_, fmt::join(options(architecture, line_info), " "));
}

Nvrtc::Output Nvrtc::compile(const std::string& source, const std::string& architecture, bool line_info) const {
  const RtcProgram program(library_, "nvrtc", source, "attnjit.cu", options(architecture, line_info));
  if (!program.has_compiled())
    fail("NVRTC {}.{} could not compile a kernel for {}:\n{}", major_, minor_, architecture, program.log());
  return {program.output("CUBIN"), program.log()};
}

}  // namespace attnjit::cuda
