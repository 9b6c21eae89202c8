#include "runtime/cuda/driver.h"

#include "support/errors.h"

namespace attnjit::cuda {

Driver::Driver() : library_("the NVIDIA driver", {"libcuda.so.1"}) { init(0); }

const Driver& Driver::get() {
  // Never destroyed: a host's static objects may hold device memory until it exits.
  static const Driver* const driver = new Driver;
  return *driver;
}

void Driver::raise(const char* function, int status) const {
  const auto text = [&](const char* getter) {
    const char* result = nullptr;
    library_.function<int(int, const char**)>(getter)(status, &result);
    return result != nullptr ? result : "unknown";
  };
  fail("{} failed with {} ({}): {}", function, text("cuGetErrorName"), status, text("cuGetErrorString"));
}

PrimaryContext::PrimaryContext(int device) : driver_(&Driver::get()), device_(device) {
  driver_->retain_primary_context(&handle_, device);
}

PrimaryContext::~PrimaryContext() { driver_->release_primary_context.attempt(device_); }

PrimaryContext::Entered::Entered(const PrimaryContext& context) : driver_(context.driver_) {
  Driver::Handle current = nullptr;
  driver_->current_context(&current);
  if (current == context.handle_) return;
  driver_->push_context(context.handle_);
  pushed_ = true;
}

PrimaryContext::Entered::~Entered() {
  Driver::Handle popped = nullptr;
  if (pushed_) driver_->pop_context.attempt(&popped);
}

}  // namespace attnjit::cuda
