// Only a plug-in includes metal-cpp, whose global definitions would collide with those of a host that uses it too.

#include "runtime/metal/backend.h"

#include "attnjit/metal.h"
#include "runtime/device_state.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/shared_library.h"

namespace attnjit {
namespace {

const metal::Plugin& plugin() {
  static const metal::Plugin* const loaded = [] {
    const std::filesystem::path folder = module_folder();
    const std::string file = "libattnjit-metal.so";
    const SharedLibrary library("the Metal back end, which needs a Mac,",
                                {(folder.parent_path() / "lib" / file).string(), (folder / file).string(), file});
    return library.function<const metal::Plugin*()>("attnjit_metal_plugin")();
  }();
  return *loaded;
}

}  // namespace

bool metal::has_device() {
  try {
    return open_backend() != nullptr;
  } catch (const Error&) {
    return false;
  }
}

std::shared_ptr<const Backend> metal::open_backend(void* device) { return plugin().open_backend(device); }

Device adopt_metal_device(void* device, const DeviceOptions& options) {
  if (device == nullptr) reject("the Metal device to adopt is null");
  return Device(std::make_shared<Device::State>("metal", metal::open_backend(device), options));
}

}  // namespace attnjit
