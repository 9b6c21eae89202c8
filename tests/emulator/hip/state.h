#pragma once

#include <functional>
#include <list>
#include <mutex>
#include <optional>

#include "tests/emulator/hip/machine.h"
#include "tests/emulator/machine/fault.h"

namespace attnjit::hip_emulator {

/// HIP's own values.
enum Status : int {  // NOLINT(performance-enum-size)
  success = 0,
  invalid_value = 1,
  out_of_memory = 2,
  invalid_configuration = 9,
  no_device = 100,
  invalid_device = 101,
  no_binary_for_gpu = 209,
  invalid_handle = 400,
  not_found = 500,
  launch_failure = 719,
  capture_unsupported = 900,
  capture_invalidated = 901,
};

struct Refusal : emulator::Fault {
  Refusal(Status code, const std::string& reason) : Fault(reason), status(code) {}

  Status status;
};

using Graph = std::vector<std::function<void()>>;

struct Stream {
  int device;
  std::optional<Graph> captured{};
  bool is_invalidated = false;
};

struct ThreadState {
  int device = 0;
  int capture_mode = 0;
  Status last_error = success;
  std::string reason;
};

/// The work of a stream is done at once, unless it is being captured.
class Runtime {
 public:
  /// Runs the body of an entry point, which has the runtime to itself and may throw a `Fault`.
  static int serve(const std::function<void(Runtime&)>& body);
  static ThreadState& thread();

  const Gpu& gpu(int device) const;
  int count_gpus() const { return static_cast<int>(gpus_.size()); }

  Stream* create_stream() { return &streams_.emplace_back(thread().device); }
  void destroy(const Stream* stream);
  /// Refuses a handle that is no stream.
  Stream& stream(const Stream* handle);
  /// The default stream's is the thread's.
  int device_of(const Stream* handle) { return handle == nullptr ? thread().device : stream(handle).device; }
  void enqueue(const Stream* handle, std::function<void()> work);
  /// For a call that no capture allows or, with `unless_relaxed`, only that mode. It invalidates every capture.
  void forbid_capture(bool unless_relaxed = false);

  void require_allocated(const void* pointer, std::size_t bytes) const;

  Allocations allocations;

 private:
  Runtime();

  std::vector<Gpu> gpus_;
  std::list<Stream> streams_;
  std::mutex mutex_;
};

}  // namespace attnjit::hip_emulator
