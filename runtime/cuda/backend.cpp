#include "runtime/cuda/backend.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <optional>

#include "runtime/cuda/driver.h"
#include "runtime/cuda/kernel.h"
#include "runtime/cuda/nvrtc.h"

namespace attnjit::cuda {
namespace {

int device_at(int ordinal) {
  Driver::get().require_device(ordinal);
  int device = 0;
  Driver::get().device(&device, ordinal);
  return device;
}

int attribute_of(int device, Driver::Attribute attribute) {
  int value = 0;
  Driver::get().device_attribute(&value, attribute, device);
  return value;
}

class CudaBackend final : public DriverBackend {
 public:
  CudaBackend(Target target, int device)
      : DriverBackend(std::move(target), std::make_shared<PrimaryContext>(device),
                      static_cast<std::size_t>(attribute_of(device, Driver::l2_cache_bytes))) {}

  // The emulator runs the PTX that line information leaves in a CUBIN.
  std::string compiler() const override { return nvrtc().describe(target().architecture, is_emulated()); }
  std::string compile(const Step& step) const override {
    return nvrtc().compile(step.source, target().architecture, is_emulated()).cubin;
  }

 private:
  std::shared_ptr<const LoadedKernel> load_kernel(const SharedContext& context, const Step& step,
                                                  std::string_view binary) const override {
    return cuda::load_kernel(context, step, binary);
  }

  const Nvrtc& nvrtc() const {
    const std::scoped_lock lock(mutex_);
    if (!nvrtc_) {
      // A driver loads no CUBIN of a later major version, and NVRTC 13 has dropped everything before sm_75.
      nvrtc_.emplace(target().compute_capability < 75 ? 12 : std::max(Driver::get().version() / 1000, 12));
    }
    return *nvrtc_;
  }

  mutable std::mutex mutex_;
  mutable std::optional<Nvrtc> nvrtc_;
};

}  // namespace

int device_count() { return count_devices<Driver>(); }

Target describe_device(int ordinal) {
  const int device = device_at(ordinal);
  Target target = cuda_target(10 * attribute_of(device, Driver::compute_capability_major) +
                              attribute_of(device, Driver::compute_capability_minor));
  std::array<char, 256> name{};
  Driver::get().device_name(name.data(), name.size() - 1, device);
  target.name = name.data();
  target.workers = attribute_of(device, Driver::multiprocessor_count);
  target.shared_bytes = attribute_of(device, Driver::most_shared_bytes_per_block);
  return target;
}

std::shared_ptr<const Backend> open_backend(int ordinal) {
  return std::make_shared<CudaBackend>(describe_device(ordinal), device_at(ordinal));
}

}  // namespace attnjit::cuda
