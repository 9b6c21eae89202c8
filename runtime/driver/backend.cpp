#include "runtime/driver/backend.h"

#include "runtime/backend/side_stream.h"

namespace attnjit {
namespace {

using Entered = DeviceContext::Entered;
using Handle = GpuDriver::Handle;

/// Under capture, it becomes a memset node of the graph.
class DriverFill final : public LoadedKernel {
 public:
  explicit DriverFill(SharedContext context) : context_(std::move(context)) {}

  void launch(std::span<const std::uint64_t> words, std::int64_t /*grid*/, void* stream) const override {
    const Entered entered(*context_);
    context_->driver().fill_words(words[0] + words[1], static_cast<unsigned>(words[3]), words[2] / 4, stream);
  }

 private:
  SharedContext context_;
};

/// Leaves a graph that the caller is capturing intact: it touches neither the default stream nor the whole device, and
/// while it lives its thread may allocate and free.
class DriverSideStream final : public SideStream {
 public:
  DriverSideStream(const Backend& backend, const DeviceContext& context)
      : SideStream(backend), driver_(context.driver()), entered_(context), relaxed_(driver_) {
    driver_.create_stream(&stream_, GpuDriver::non_blocking_stream);
  }
  ~DriverSideStream() override { driver_.destroy_stream.attempt(stream_); }

  void upload(void* buffer, const void* host, std::size_t bytes) override {
    run([&](void* stream) { driver_.start_upload(address_of(buffer), host, bytes, stream); });
  }
  void download(void* host, const void* buffer, std::size_t bytes) override {
    run([&](void* stream) { driver_.start_download(host, address_of(buffer), bytes, stream); });
  }
  void run(const std::function<void(void* stream)>& launch) override {
    launch(stream_);
    driver_.await_stream(stream_);
  }

 private:
  const GpuDriver& driver_;
  Entered entered_;
  RelaxedCapture relaxed_;
  Handle stream_ = nullptr;
};

}  // namespace

ModuleFunction::ModuleFunction(const SharedContext& context, const std::string& name, std::string_view binary) {
  const GpuDriver& driver = context->driver();
  const Entered entered(*context);
  const RelaxedCapture relaxed(driver);
  // The copy is aligned, as an ELF image must be. HIP may read it for as long as the module is loaded.
  const auto image = std::make_shared<const std::string>(binary);
  Handle module = nullptr;
  driver.load_module(&module, image->c_str());
  module_.reset(module, [context, image](Handle loaded) { context->release(context->driver().unload_module, loaded); });
  driver.find_function(&function_, module, name.c_str());
}

std::shared_ptr<const LoadedKernel> DriverBackend::load(const Step& step, std::string_view binary) const {
  return step.is_fill ? std::make_shared<DriverFill>(context_) : load_kernel(context_, step, binary);
}

bool DriverBackend::is_capturing(void* stream) const {
  if (stream == nullptr) return false;  // The default stream cannot be captured.
  const Entered entered(*context_);
  int status = 0;
  return !driver_.capture_status.attempt(stream, &status) || status != 0;
}

Buffer DriverBackend::allocate(std::size_t bytes) const {
  const Entered entered(*context_);
  GpuDriver::Address address = 0;
  driver_.allocate(&address, bytes);
  return {reinterpret_cast<void*>(address),
          [owner = context_](void* memory) { owner->release(owner->driver().free, address_of(memory)); }};
}

// Both copies wait for the whole device: the default stream alone does not order them with a non-blocking one.
void DriverBackend::upload(void* buffer, const void* host, std::size_t bytes) const {
  const Entered entered(*context_);
  driver_.synchronize();
  driver_.upload(address_of(buffer), host, bytes);
  driver_.synchronize();
}

void DriverBackend::download(void* host, const void* buffer, std::size_t bytes) const {
  const Entered entered(*context_);
  driver_.synchronize();
  driver_.download(host, address_of(buffer), bytes);
}

double DriverBackend::time(const std::function<void()>& work) const {
  const Entered entered(*context_);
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

void DriverBackend::evict_caches() const {
  const std::scoped_lock lock(filler_mutex_);
  if (!filler_) filler_ = allocate(2 * cache_bytes_);
  const Entered entered(*context_);
  driver_.fill(address_of(filler_.get()), 0, 2 * cache_bytes_, nullptr);
}

std::unique_ptr<SideStream> DriverBackend::open_side_stream() const {
  return std::make_unique<DriverSideStream>(*this, *context_);
}

std::shared_ptr<void> DriverBackend::make_event() const {
  Handle event = nullptr;
  driver_.create_event(&event, 0);
  return {event, [this](Handle created) { driver_.destroy_event.attempt(created); }};
}

}  // namespace attnjit
