#include "runtime/cuda/nvrtc.h"

#include <filesystem>
#include <memory>

#include <fmt/ranges.h>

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
  check(call("nvrtcVersion", &major_, &minor_));
  // NVRTC opens its built-ins by name, and pip's copy has no search path to them. One that is loaded already is found.
  const std::filesystem::path builtins =
      library_.file_of("nvrtcVersion").replace_filename(fmt::format("libnvrtc-builtins.so.{}.{}", major_, minor_));
  if (exists(builtins)) builtins_.emplace("NVRTC's built-ins", std::vector{builtins.string()});
}

void Nvrtc::check(int status) const {
  if (status != 0) fail("NVRTC failed: {}", library_.function<const char*(int)>("nvrtcGetErrorString")(status));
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
  void* program = nullptr;
  const char* const* no_headers = nullptr;
  check(call("nvrtcCreateProgram", &program, source.c_str(), static_cast<const char*>("attnjit.cu"), 0, no_headers,
             no_headers));
  const std::shared_ptr<void> owner(program, [this](void* created) { call("nvrtcDestroyProgram", &created); });
  const auto fetch = [&](const char* size_function, const char* function) {
    std::size_t size = 0;
    check(call(size_function, program, &size));
    std::string bytes(size, '\0');
    check(call(function, program, bytes.data()));
    return bytes;
  };

  const std::vector<std::string> list = options(architecture, line_info);
  std::vector<const char*> pointers;
  for (const std::string& option : list) pointers.push_back(option.c_str());
  const int status = call("nvrtcCompileProgram", program, static_cast<int>(pointers.size()), pointers.data());
  std::string log = fetch("nvrtcGetProgramLogSize", "nvrtcGetProgramLog");
  std::erase(log, '\0');
  if (status != 0) fail("NVRTC {}.{} could not compile a kernel for {}:\n{}", major_, minor_, architecture, log);
  return {fetch("nvrtcGetCUBINSize", "nvrtcGetCUBIN"), log};
}

}  // namespace attnjit::cuda
