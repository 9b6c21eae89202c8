#include "tuner/runner.h"

#include <algorithm>
#include <cmath>

#include "runtime/device_state.h"

namespace attnjit {

Runner::Runner(Device device, const Workload& workload)
    : device_(std::move(device)),
      spec_(workload.spec),
      inputs_(workload.inputs),
      outputs_(workload.make_outputs()),
      options_{.params = workload.params} {
  for (const auto& [name, tensor] : inputs_) {
    if (!outputs_.contains(name)) place(name, tensor);
  }
  for (const auto& [name, tensor] : outputs_) place(name, tensor);
}

Runner::Runner(Device device, const HostCall& copy, Tensors tensors)
    : device_(std::move(device)),
      spec_(copy.workload.spec),
      inputs_(copy.workload.inputs),
      outputs_(copy.outputs),
      tensors_(std::move(tensors)),
      options_{.params = copy.workload.params} {
  for (const auto& [name, tensor] : outputs_) place(name, tensor);
}

Plan Runner::plan(PlanOptions options) const {
  options.params = options_.params;
  return device_.plan(spec_, tensors_, options);
}

void Runner::place(const std::string& name, const HostTensor& tensor) {
  TensorView view = tensor.view();
  if (!device_.state()->backend->uses_host_memory()) {
    view.data = buffers_.emplace_back(device_.allocate(tensor.bytes().size())).get();
    device_.upload(view.data, tensor.bytes().data(), tensor.bytes().size());
  }
  tensors_.set(name, view);
}

void Runner::reserve_workspace(const Plan& plan) {
  if (plan.workspace_bytes() <= workspace_bytes_) return;
  workspace_ = device_.allocate(plan.workspace_bytes());
  workspace_bytes_ = plan.workspace_bytes();
  options_.workspace = workspace_.get();
}

const HostTensors& Runner::run(const Plan& plan) {
  reserve_workspace(plan);
  const std::vector<std::byte> poison(plan.workspace_bytes(), std::byte{0xff});
  device_.upload(options_.workspace, poison.data(), poison.size());
  const bool separate = !device_.state()->backend->uses_host_memory();
  for (const auto& [name, tensor] : outputs_) {
    if (inputs_.contains(name)) {
      std::ranges::copy(inputs_.at(name).bytes(), tensor.bytes().begin());
    } else {
      tensor.poison();
    }
    if (separate) device_.upload(tensors_.find(name)->data, tensor.bytes().data(), tensor.bytes().size());
  }
  last_run_ms_ = time(plan);
  for (const auto& [name, tensor] : outputs_) {
    if (separate) device_.download(tensor.bytes().data(), tensors_.find(name)->data, tensor.bytes().size());
  }
  return outputs_;
}

void Runner::launch(const Plan& plan) {
  reserve_workspace(plan);
  plan.launch(tensors_, options_);
}

double Runner::time(const Plan& plan, int launches) {
  reserve_workspace(plan);
  const double total = device_.state()->backend->time([&] {
    for (int launch = 0; launch < launches; ++launch) plan.launch(tensors_, options_);
  });
  return total / launches;
}

Workload run_forward(const Device& device, Workload workload) {
  if (workload.spec.definition()->modes.pass != Pass::backward) return workload;
  Runner runner(device, workload.forward());
  for (const auto& [name, result] : runner.run(runner.plan())) workload.inputs.at(name) = result;
  return workload;
}

double median_time(Runner& runner, const Plan& plan, double seconds) {
  constexpr double shortest_sample_ms = 2;
  constexpr std::size_t least_samples = 5;
  runner.time(plan);
  const double estimate = std::max(runner.time(plan), 1e-4);
  const auto launches = static_cast<int>(std::ceil(shortest_sample_ms / estimate));
  std::vector<double> samples;
  for (double spent = 0; samples.size() < least_samples || spent < seconds * 1e3;) {
    // A GPU is then still busy when the clock starts, so the sample leaves out the wait for its first launch.
    if (!runner.device().state()->backend->uses_host_memory()) runner.launch(plan);
    spent += std::max(samples.emplace_back(runner.time(plan, launches)) * launches, shortest_sample_ms);
  }
  return median(samples);
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace attnjit
