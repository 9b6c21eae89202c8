#include "runtime/hip/runtime.h"

#include <fmt/ranges.h>
#include <link.h>

#include "support/errors.h"
#include "support/text.h"

namespace attnjit::hip {
namespace {

std::vector<std::string> loaded_runtimes() {
  std::vector<std::string> paths;
  const auto visit = [](dl_phdr_info* library, std::size_t /*size*/, void* found) {
    const std::string name = std::filesystem::path(library->dlpi_name).filename();
    // A wheel's copy may have a hash before its extension.
    if (name.starts_with("libamdhip64"))
      static_cast<std::vector<std::string>*>(found)->emplace_back(library->dlpi_name);
    return 0;
  };
  dl_iterate_phdr(visit, &paths);
  return paths;
}

/// The caller's streams and pointers belong to the copy that it has loaded, as PyTorch does its own.
std::vector<std::string> places_to_look() {
  std::vector<std::string> loaded = loaded_runtimes();
  return loaded.empty() ? rocm_paths("libamdhip64", {7, 6}) : loaded;
}

}  // namespace

std::vector<std::string> rocm_paths(std::string_view name, std::initializer_list<int> versions,
                                    const std::filesystem::path& first_folder) {
  std::vector<std::string> folders = split(environment("ATTNJIT_ROCM_PATH").value_or(""), ':');
  folders.insert(folders.end(), {"", environment("ROCM_PATH").value_or("/opt/rocm") + "/lib"});
  if (!first_folder.empty()) folders.insert(folders.begin(), first_folder);
  std::vector<std::string> paths;
  for (const std::filesystem::path folder : folders) {
    for (const int version : versions) paths.push_back(folder / fmt::format("{}.so.{}", name, version));
    paths.push_back(folder / fmt::format("{}.so", name));
  }
  return paths;
}

Runtime::Runtime() : GpuDriver(Vendor::amd, {"AMD's HIP runtime", places_to_look()}) {
  init(0);
  // An earlier hiprtc insists on its built-in header, whose names the skeletons define themselves.
  constexpr int major = 10'000'000, minor = 100'000;
  if (const int found = version(); found < 6 * major + 3 * minor)
    unsupported("the HIP back end needs ROCm 6.3 or later, but this is {}.{}", found / major, found % major / minor);
}

const Runtime& Runtime::get() {
  // Never destroyed: a host's static objects may hold device memory until it exits.
  static const Runtime* const runtime = new Runtime;
  return *runtime;
}

Runtime::ErrorText Runtime::describe(int status) const {
  const auto text = [&](const char* getter) { return library().function<const char*(int)>(getter)(status); };
  return {text("hipGetErrorName"), text("hipGetErrorString")};
}

Context::Context(int ordinal) : DeviceContext(Runtime::get()), ordinal_(ordinal) {
  if (const std::vector<std::string> loaded = loaded_runtimes(); loaded.size() > 1) {
    fail(
        "this process holds several HIP runtimes, which share no streams: {}; load the framework before attnjit looks "
        "for a device",
        fmt::join(loaded, ", "));
  }
}

int Context::enter() const {
  int earlier = 0;
  hip_.current_device(&earlier);
  if (earlier != ordinal_) hip_.set_device(ordinal_);
  return earlier;
}

void Context::leave(int earlier) const {
  if (earlier != ordinal_) hip_.set_device.attempt(earlier);
}

}  // namespace attnjit::hip
