#include "runtime/driver/driver.h"

#include "support/errors.h"

namespace attnjit {

int GpuDriver::version() const {
  int version = 0;
  version_(&version);
  return version;
}

int GpuDriver::count_devices() const {
  int count = 0;
  device_count_(&count);
  return count;
}

void GpuDriver::require_device(int ordinal) const {
  const int count = count_devices();
  if (ordinal < count) return;
  reject("there is no {}:{}: the driver shows {} device{}", vendor_ == Vendor::nvidia ? "cuda" : "hip", ordinal, count,
         count == 1 ? "" : "s");
}

void GpuDriver::raise(const char* function, int status) const {
  const auto known = [](const char* text) { return text != nullptr ? text : "unknown"; };
  const ErrorText text = describe(status);
  fail("{} failed with {} ({}): {}", function, known(text.name), status, known(text.description));
}

}  // namespace attnjit
