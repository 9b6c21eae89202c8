#pragma once

#include <vector>

#include "attnjit/device.h"
#include "tuner/data/workload.h"
#include "tuner/host_copies.h"

namespace attnjit {

/// A workload's tensors on a device, with outputs and a workspace of its own.
class Runner {
 public:
  Runner(Device device, const Workload& workload);
  /// As a call with these `tensors` would run: on their own inputs, but with the outputs of `copy`.
  Runner(Device device, const HostCall& copy, Tensors tensors);

  /// With the workload's params as the typical ones.
  Plan plan(PlanOptions options = {}) const;
  /// Launches on poisoned outputs and a poisoned workspace. The result is valid until the next call.
  const HostTensors& run(const Plan& plan);
  /// Does not wait for the launch to end.
  void launch(const Plan& plan);
  /// Milliseconds a launch, over `launches` in a row.
  double time(const Plan& plan, int launches = 1);

  /// How long the launch of the last `run` took.
  double last_run_ms() const { return last_run_ms_; }

  const Device& device() const { return device_; }
  const Tensors& tensors() const { return tensors_; }

 private:
  void place(const std::string& name, const HostTensor& tensor);
  void reserve_workspace(const Plan& plan);

  Device device_;
  Spec spec_;
  HostTensors inputs_;
  HostTensors outputs_;
  Tensors tensors_;
  std::vector<Buffer> buffers_;
  Buffer workspace_;
  std::size_t workspace_bytes_ = 0;
  LaunchOptions options_;
  double last_run_ms_ = 0;
};

/// Gives made-up inputs of a backward pass the `out` and `lse` of the forward pass, which it runs on `device`. Any
/// other workload stays as it is.
Workload run_forward(const Device& device, Workload workload);

/// After a warm-up, the median milliseconds of at least five samples of 2 ms or more, taken over about `seconds`.
double median_time(Runner& runner, const Plan& plan, double seconds);

double median(std::vector<double> values);

}  // namespace attnjit
