#pragma once

#include <dlfcn.h>

namespace attnjit::emulator {

/// While one exists, the emulator does not look for races in global memory, in any thread's launches. It does nothing
/// unless the emulator is loaded, so a test may use it on any device.
class AllowGlobalRaces {
 public:
  explicit AllowGlobalRaces(bool allows = true) {
    if (allows) driver_ = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (driver_ != nullptr) allow_ = reinterpret_cast<Allow*>(dlsym(driver_, "attnjit_allow_global_races"));
    if (allow_ != nullptr) allow_(1);
  }
  AllowGlobalRaces(const AllowGlobalRaces&) = delete;
  AllowGlobalRaces& operator=(const AllowGlobalRaces&) = delete;
  ~AllowGlobalRaces() {
    if (allow_ != nullptr) allow_(-1);
    if (driver_ != nullptr) dlclose(driver_);
  }

 private:
  using Allow = void(int change);

  void* driver_ = nullptr;
  Allow* allow_ = nullptr;
};

}  // namespace attnjit::emulator
