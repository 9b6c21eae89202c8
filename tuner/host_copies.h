#pragma once

#include "attnjit/device.h"
#include "tuner/data/workload.h"

// A caller's tensors, which lie on a device with any strides, brought to where the reference and the analysis read.

namespace attnjit {

/// Row-major copies of the tensors that `problem` reads.
HostTensors copy_inputs(const Device& device, const Problem& problem, const Tensors& tensors);

/// Views on the host of the tensors that `problem` reads. Queries, keys and values may have no memory.
struct MaskInputs {
  MaskInputs(const Device& device, const Problem& problem, const Tensors& tensors);

  Tensors views;
  std::vector<HostTensor> owned;
};

}  // namespace attnjit
