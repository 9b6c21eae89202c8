#include "runtime/cuda/driver.h"

namespace attnjit::cuda {

Driver::Driver() : GpuDriver(Vendor::nvidia, {"the NVIDIA driver", {"libcuda.so.1"}}) { init(0); }

const Driver& Driver::get() {
  // Never destroyed: a host's static objects may hold device memory until it exits.
  static const Driver* const driver = new Driver;
  return *driver;
}

Driver::ErrorText Driver::describe(int status) const {
  const auto text = [&](const char* getter) {
    const char* result = nullptr;
    library().function<int(int, const char**)>(getter)(status, &result);
    return result;
  };
  return {text("cuGetErrorName"), text("cuGetErrorString")};
}

PrimaryContext::PrimaryContext(int device) : DeviceContext(Driver::get()), device_(device) {
  cuda_.retain_primary_context(&handle_, device);
}

PrimaryContext::~PrimaryContext() { cuda_.release_primary_context.attempt(device_); }

int PrimaryContext::enter() const {
  Driver::Handle current = nullptr;
  cuda_.current_context(&current);
  if (current == handle_) return 0;
  cuda_.push_context(handle_);
  return 1;
}

void PrimaryContext::leave(int has_pushed) const {
  Driver::Handle popped = nullptr;
  if (has_pushed != 0) cuda_.pop_context.attempt(&popped);
}

}  // namespace attnjit::cuda
