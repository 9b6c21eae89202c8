#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tuner/worker/process.h"
#include "tuner/worker/testbed.h"

namespace attnjit {

struct WorkerSetup {
  std::vector<std::string> command;  ///< A program that calls `serve_tuner`.
  std::string device;
  DeviceOptions options{};  ///< Its threads, cache folder and database count.
};

/// A `Testbed` in another process. After any failure the next call starts a new one, since a faulty kernel may have
/// spoilt the buffers or the device's context. Only a process that cannot start, or an interruption, is thrown.
class Worker {
 public:
  /// `job` must outlive the worker.
  Worker(WorkerSetup setup, const Job& job) : setup_(std::move(setup)), job_(&job) {}

  void prepare(const std::vector<CandidateName>& candidates, double limit_seconds);
  Measurement measure(const CandidateName& candidate, int samples, double cutoff_ms, double limit_seconds);
  Work work();

 private:
  struct Reply;
  void start();
  Reply exchange(const std::string& request, double limit_seconds);

  WorkerSetup setup_;
  const Job* job_;
  std::optional<ChildProcess> process_;
};

/// The other side: answers a `Worker` until it goes away.
void serve_tuner(const std::function<Device(const std::string&, const DeviceOptions&)>& open_device = Device::open);

}  // namespace attnjit
