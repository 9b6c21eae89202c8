#include "support/shared_library.h"

#include <dlfcn.h>

#include "support/errors.h"

namespace attnjit {

SharedLibrary::SharedLibrary(std::string description, const std::vector<std::string>& candidates)
    : description_(std::move(description)) {
  std::string attempts;
  for (const std::string& candidate : candidates) {
    handle_ = dlopen(candidate.c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (handle_ != nullptr) return;
    attempts += fmt::format("\n  {}", dlerror());
  }
  fail("{} could not be loaded:{}", description_, attempts);
}

bool SharedLibrary::has(const char* name) const { return dlsym(handle_, name) != nullptr; }

std::filesystem::path SharedLibrary::file_of(const char* name) const {
  Dl_info found{};
  if (dladdr(symbol(name), &found) == 0) fail("cannot tell where {} was loaded from", description_);
  return found.dli_fname;
}

void* SharedLibrary::symbol(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) fail("{} has no function '{}'; it may be too old", description_, name);
  return address;
}

}  // namespace attnjit
