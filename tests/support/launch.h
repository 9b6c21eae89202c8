#pragma once

#include "tests/support/helpers.h"
#include "tuner/runner.h"

namespace attnjit::test {

/// A workload's tensors on the device, with these outputs.
struct Launch {
  Launch(const Workload& workload, const HostTensors& wanted) : runner(device(), workload), outputs(wanted) {
    for (const auto& [name, view] : runner.tensors()) {
      if (workload.inputs.contains(name)) tensors.set(name, view);
    }
    for (const auto& [name, output] : wanted) {
      TensorView view = output.view();
      view.data = buffers.emplace_back(device().allocate(output.bytes().size())).get();
      device().upload(view.data, output.bytes().data(), output.bytes().size());
      tensors.set(name, view);
    }
  }

  const HostTensors& run(const Plan& plan, const Buffer& workspace) const {
    plan.launch(tensors, {.workspace = workspace.get()});
    for (const auto& [name, output] : outputs)
      device().download(output.bytes().data(), tensors.find(name)->data, output.bytes().size());
    return outputs;
  }

  Runner runner;
  HostTensors outputs;
  std::vector<Buffer> buffers;
  Tensors tensors;
};

}  // namespace attnjit::test
