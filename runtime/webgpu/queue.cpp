#include "runtime/webgpu/queue.h"

#include <array>
#include <atomic>
#include <cstring>
#include <exception>

#include "support/arithmetic.h"
#include "support/errors.h"
#include "support/stopwatch.h"

namespace attnjit::webgpu {
namespace {

/// The outcome of a request to map a buffer. Whichever thread polls the device delivers it.
class Mapping {
 public:
  Mapping(WGPUBuffer buffer, std::size_t bytes) : buffer_(buffer) {
    const auto deliver = [](WGPUMapAsyncStatus status, WGPUStringView, void* destination, void*) {
      const std::unique_ptr<Status> owner(static_cast<Status*>(destination));
      (*owner)->store(status);
    };
    WGPU(BufferMapAsync)(buffer, WGPUMapMode_Read, 0, bytes,
                         {nullptr, WGPUCallbackMode_AllowSpontaneous, deliver, new Status(status_), nullptr});
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() {
    if (!has_failed()) WGPU(BufferUnmap)(buffer_);
  }

  bool is_pending() const { return *status_ == 0; }
  bool has_failed() const { return !is_pending() && *status_ != WGPUMapAsyncStatus_Success; }

 private:
  using Status = std::shared_ptr<std::atomic<unsigned>>;

  WGPUBuffer buffer_;
  Status status_ = std::make_shared<std::atomic<unsigned>>(0);
};

}  // namespace

Queue::Queue(Owned<WGPUDevice> device)
    : device_(std::move(device)), queue_(WGPU(DeviceGetQueue)(device_.get()), WGPU(QueueRelease)) {
  WGPU(DeviceGetLimits)(device_.get(), &limits_);
  probe_ = make_buffer(4, WGPUBufferUsage_MapRead | WGPUBufferUsage_CopyDst);
}

/// A loss is reported to the device's owner alone, who may be the caller. But a lost device refuses a mapping at once.
bool Queue::is_lost() const { return probe_ && Mapping(probe_.get(), 4).has_failed(); }

void Queue::checked(std::string_view action, const std::function<void()>& work) const {
  constexpr std::array filters = {WGPUErrorFilter_Validation, WGPUErrorFilter_OutOfMemory};
  const std::scoped_lock lock(mutex_);
  for (const WGPUErrorFilter filter : filters) WGPU(DevicePushErrorScope)(device(), filter);
  std::exception_ptr thrown;
  try {
    work();
  } catch (...) {
    thrown = std::current_exception();
  }
  const bool lost = is_lost();
  std::string error;
  const auto keep_first = [](WGPUPopErrorScopeStatus, WGPUErrorType type, WGPUStringView message, void* result, void*) {
    std::string& first = *static_cast<std::string*>(result);
    if (type != WGPUErrorType_NoError && first.empty()) first = text_of(message);
  };
  for (std::size_t scope = 0; scope < filters.size(); ++scope)
    WGPU(DevicePopErrorScope)(device(), {nullptr, WGPUCallbackMode_AllowSpontaneous, keep_first, &error, nullptr});
  if (thrown) std::rethrow_exception(thrown);
  if (lost) fail("the WebGPU device is lost; open another");
  if (!error.empty()) fail("WebGPU could not {}: {}", action, error);
}

Owned<WGPUBuffer> Queue::make_buffer(std::uint64_t bytes, WGPUBufferUsage usage) const {
  if (bytes > limits_.maxBufferSize)
    unsupported("a buffer of {} bytes is needed, but the device's largest has {}", bytes, limits_.maxBufferSize);
  WGPUBufferDescriptor descriptor{};
  descriptor.usage = usage;
  descriptor.size = bytes;
  Owned<WGPUBuffer> buffer(nullptr, WGPU(BufferRelease));
  checked("make a buffer", [&] { buffer.reset(WGPU(DeviceCreateBuffer)(device(), &descriptor)); });
  return buffer;
}

void Queue::record(const std::function<void(WGPUCommandEncoder)>& commands) const {
  const std::scoped_lock lock(mutex_);
  if (timing_ != nullptr) return commands(timing_->encoder);
  Owned<WGPUCommandBuffer> finished(nullptr, WGPU(CommandBufferRelease));
  checked("record commands", [&] {
    const Owned<WGPUCommandEncoder> encoder(WGPU(DeviceCreateCommandEncoder)(device(), nullptr),
                                            WGPU(CommandEncoderRelease));
    commands(encoder.get());
    finished.reset(WGPU(CommandEncoderFinish)(encoder.get(), nullptr));
  });
  WGPUCommandBuffer submitted = finished.get();
  WGPU(QueueSubmit)(queue_.get(), 1, &submitted);
}

Owned<WGPUComputePassEncoder> Queue::begin_pass(WGPUCommandEncoder encoder) const {
  const std::scoped_lock lock(mutex_);
  WGPUComputePassDescriptor descriptor{};
  WGPUComputePassTimestampWrites writes{};
  if (timing_ != nullptr && timing_->queries != nullptr && timing_->encoder == encoder) {
    // The first pass writes the start, and each overwrites the end.
    writes = {timing_->queries, timing_->passes++ == 0 ? 0 : WGPU_QUERY_SET_INDEX_UNDEFINED, 1};
    descriptor.timestampWrites = &writes;
  }
  return {WGPU(CommandEncoderBeginComputePass)(encoder, &descriptor), WGPU(ComputePassEncoderRelease)};
}

double Queue::time(const std::function<void()>& work) const {
  const std::scoped_lock lock(mutex_);
  std::array<std::uint64_t, 2> ticks{};
  const auto resolved = make_buffer(sizeof ticks, WGPUBufferUsage_QueryResolve | WGPUBufferUsage_CopySrc);
  Owned<WGPUQuerySet> queries(nullptr, WGPU(QuerySetRelease));
  wait();
  const Stopwatch watch;
  record([&](WGPUCommandEncoder encoder) {
    const WGPUQuerySetDescriptor descriptor{nullptr, {}, WGPUQueryType_Timestamp, ticks.size()};
    if (WGPU(DeviceHasFeature)(device(), WGPUFeatureName_TimestampQuery) != 0)
      queries.reset(WGPU(DeviceCreateQuerySet)(device(), &descriptor));
    Timing timing{encoder, queries.get()};
    const auto stop = [](Timing** current) { *current = nullptr; };
    const std::unique_ptr<Timing*, decltype(stop)> timed(&timing_);
    timing_ = &timing;
    work();
    if (timing.passes > 0)
      WGPU(CommandEncoderResolveQuerySet)(encoder, queries.get(), 0, ticks.size(), resolved.get(), 0);
  });
  wait();
  const double host_ms = 1e3 * watch.seconds();
  read(ticks.data(), resolved.get(), 0, sizeof ticks);
  // Zero where nothing was stamped. WebGPU also lets the counter reset at any time.
  if (ticks[0] == 0 || ticks[1] <= ticks[0]) return host_ms;
  return static_cast<double>(ticks[1] - ticks[0]) * WGPU(QueueGetTimestampPeriod)(queue_.get()) / 1e6;
}

void Queue::write(WGPUBuffer buffer, std::uint64_t offset, const void* host, std::size_t bytes) const {
  checked("write to a buffer", [&] { WGPU(QueueWriteBuffer)(queue_.get(), buffer, offset, host, bytes); });
}

void Queue::read(void* host, WGPUBuffer buffer, std::uint64_t offset, std::size_t bytes) const {
  const auto padded = static_cast<std::size_t>(round_up(static_cast<std::int64_t>(bytes), 4));
  const auto staging = make_buffer(padded, WGPUBufferUsage_MapRead | WGPUBufferUsage_CopyDst);
  record([&](WGPUCommandEncoder encoder) {
    WGPU(CommandEncoderCopyBufferToBuffer)(encoder, buffer, offset, staging.get(), 0, padded);
  });
  const Mapping mapping(staging.get(), padded);
  while (mapping.is_pending()) wait();
  if (mapping.has_failed()) fail("WebGPU could not read a buffer");
  std::memcpy(host, WGPU(BufferGetConstMappedRange)(staging.get(), 0, padded), bytes);
}

void Queue::wait() const {
  const std::scoped_lock lock(mutex_);
  checked("wait", [] {});
  WGPU(DevicePoll)(device(), 1, nullptr);
}

}  // namespace attnjit::webgpu
