#pragma once

#include <functional>
#include <mutex>

#include "runtime/webgpu/api.h"

namespace attnjit::webgpu {

/// A device with its queue, whose errors become exceptions. Thread-safe.
///
/// wgpu-native ends the process if it is given a faulty submission or waits on a lost device, so both are looked for
/// first.
class Queue {
 public:
  explicit Queue(Owned<WGPUDevice> device);

  WGPUDevice device() const { return device_.get(); }
  const WGPULimits& limits() const { return limits_; }

  /// Runs `work`, and throws the first error that the device found in it. `action` completes "WebGPU could not ...".
  void checked(std::string_view action, const std::function<void()>& work) const;
  Owned<WGPUBuffer> make_buffer(std::uint64_t bytes, WGPUBufferUsage usage) const;
  /// Submits what `commands` records, or within `time` adds it to what is timed.
  void record(const std::function<void(WGPUCommandEncoder)>& commands) const;
  /// Within `time`, the passes themselves are stamped: on Apple's GPUs, the timestamps of an empty pass read 0.
  Owned<WGPUComputePassEncoder> begin_pass(WGPUCommandEncoder encoder) const;
  /// The milliseconds that the device takes for the passes that `work` records, by timestamps where it has them.
  double time(const std::function<void()>& work) const;

  /// `bytes` is a multiple of 4. It takes effect before the next submission.
  void write(WGPUBuffer buffer, std::uint64_t offset, const void* host, std::size_t bytes) const;
  /// Waits for all that was submitted. `offset` is a multiple of 4.
  void read(void* host, WGPUBuffer buffer, std::uint64_t offset, std::size_t bytes) const;
  void wait() const;

 private:
  struct Timing {
    WGPUCommandEncoder encoder;
    WGPUQuerySet queries;  ///< Null on a device without timestamps.
    int passes = 0;
  };

  bool is_lost() const;

  Owned<WGPUDevice> device_;
  Owned<WGPUQueue> queue_;
  WGPULimits limits_{};
  /// A device has one stack of error scopes for all threads.
  mutable std::recursive_mutex mutex_;
  Owned<WGPUBuffer> probe_{nullptr, nullptr};
  mutable Timing* timing_ = nullptr;
};

}  // namespace attnjit::webgpu
