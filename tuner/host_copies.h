#pragma once

#include "attnjit/device.h"
#include "tuner/data/workload.h"

// A caller's tensors, which lie on a device with any strides, brought to where the reference and the analysis read.

namespace attnjit {

/// Row-major copies of the tensors that `problem` reads.
HostTensors copy_inputs(const Device& device, const Problem& problem, const Tensors& tensors);

/// A call's inputs on the host, and poisoned outputs of its own shapes, with clones of what it updates.
struct HostCall {
  /// `tensors` has the outputs too, with or without data.
  HostCall(const Device& device, const Spec& spec, const Tensors& tensors, const Params& params);

  HostBinding bind() const;
  /// Fills `outputs` with what the reference gives.
  void run_reference() const;

  Workload workload;
  HostTensors outputs;
};

/// Views on the host of the tensors that `problem` reads. Queries, keys and values may have no memory.
struct MaskInputs {
  MaskInputs(const Device& device, const Problem& problem, const Tensors& tensors);

  Tensors views;
  std::vector<HostTensor> owned;
};

}  // namespace attnjit
