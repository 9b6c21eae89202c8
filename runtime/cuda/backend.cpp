#include "runtime/cuda/backend.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <optional>

#include "runtime/cuda/driver.h"
#include "runtime/cuda/kernel.h"
#include "runtime/cuda/nvrtc.h"
#include "runtime/cuda/side_stream.h"
#include "support/errors.h"

namespace attnjit::cuda {
namespace {

using Handle = Driver::Handle;
using SharedContext = std::shared_ptr<const PrimaryContext>;

Driver::Address address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

int device_at(int ordinal) {
  const Driver& driver = Driver::get();
  int count = 0;
  driver.device_count(&count);
  if (ordinal >= count)
    reject("there is no cuda:{}: the driver shows {} device{}", ordinal, count, count == 1 ? "" : "s");
  int device = 0;
  driver.device(&device, ordinal);
  return device;
}

int attribute_of(int device, Driver::Attribute attribute) {
  int value = 0;
  Driver::get().device_attribute(&value, attribute, device);
  return value;
}

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(int ordinal)
      : target_(describe_device(ordinal)),
        device_(device_at(ordinal)),
        context_(std::make_shared<PrimaryContext>(device_)) {}

  const Target& target() const override { return target_; }
  bool uses_host_memory() const override { return false; }
  bool is_emulated() const override { return target_.name.find("emulator") != std::string::npos; }
  std::string driver() const override { return std::to_string(driver_version()); }

  // The emulator runs the PTX that line information leaves in a CUBIN.
  std::string compiler() const override { return nvrtc().describe(target_.architecture, is_emulated()); }
  std::string compile(const Step& step) const override {
    return nvrtc().compile(step.source, target_.architecture, is_emulated()).cubin;
  }

  std::shared_ptr<const LoadedKernel> load(const Step& step, std::string_view binary) const override {
    return load_kernel(context_, step, binary);
  }

  bool is_capturing(void* stream) const override {
    if (stream == nullptr) return false;  // The default stream cannot be captured.
    const PrimaryContext::Entered entered(*context_);
    int status = 0;
    return !driver_.capture_status.attempt(stream, &status) || status != 0;
  }

  Buffer allocate(std::size_t bytes) const override {
    const PrimaryContext::Entered entered(*context_);
    Driver::Address address = 0;
    driver_.allocate(&address, bytes);
    return {reinterpret_cast<void*>(address),
            [owner = context_, &driver = driver_](void* memory) { owner->release(driver.free, address_of(memory)); }};
  }

  // Both copies wait for the whole context: the default stream alone does not order them with a non-blocking one.
  void upload(void* buffer, const void* host, std::size_t bytes) const override {
    const PrimaryContext::Entered entered(*context_);
    driver_.synchronize();
    driver_.upload(address_of(buffer), host, bytes);
    driver_.synchronize();
  }

  void download(void* host, const void* buffer, std::size_t bytes) const override {
    const PrimaryContext::Entered entered(*context_);
    driver_.synchronize();
    driver_.download(host, address_of(buffer), bytes);
  }

  double time(const std::function<void()>& work) const override {
    const PrimaryContext::Entered entered(*context_);
    const auto start = make_event();
    const auto end = make_event();
    driver_.record_event(start.get(), nullptr);
    work();
    driver_.record_event(end.get(), nullptr);
    driver_.await_event(end.get());
    float ms = 0;
    driver_.elapsed_ms(&ms, start.get(), end.get());
    return ms;
  }

  void evict_caches() const override {
    const std::size_t bytes = 2 * static_cast<std::size_t>(attribute_of(device_, Driver::l2_cache_bytes));
    const std::scoped_lock lock(mutex_);
    if (!filler_) filler_ = allocate(bytes);
    const PrimaryContext::Entered entered(*context_);
    driver_.fill(address_of(filler_.get()), 0, bytes, nullptr);
  }

  std::unique_ptr<SideStream> open_side_stream() const override {
    return std::make_unique<CudaSideStream>(*this, *context_);
  }

 private:
  std::shared_ptr<void> make_event() const {
    Handle event = nullptr;
    driver_.create_event(&event, 0);
    return {event, [this](Handle created) { driver_.destroy_event.attempt(created); }};
  }

  int driver_version() const {
    int version = 0;
    driver_.version(&version);
    return version;
  }

  const Nvrtc& nvrtc() const {
    const std::scoped_lock lock(mutex_);
    if (!nvrtc_) {
      // A driver loads no CUBIN of a later major version, and NVRTC 13 has dropped everything before sm_75.
      nvrtc_.emplace(target_.compute_capability < 75 ? 12 : std::max(driver_version() / 1000, 12));
    }
    return *nvrtc_;
  }

  const Driver& driver_ = Driver::get();
  Target target_;
  int device_;
  SharedContext context_;
  mutable std::mutex mutex_;
  mutable std::optional<Nvrtc> nvrtc_;
  mutable Buffer filler_;
};

}  // namespace

int device_count() {
  try {
    int count = 0;
    Driver::get().device_count(&count);
    return count;
  } catch (const Error&) {
    return 0;
  }
}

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

std::shared_ptr<const Backend> open_backend(int ordinal) { return std::make_shared<CudaBackend>(ordinal); }

}  // namespace attnjit::cuda
