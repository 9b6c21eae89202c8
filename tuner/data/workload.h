#pragma once

#include <filesystem>

#include "attnjit/spec.h"
#include "generator/expr/evaluate.h"
#include "generator/problem/binding.h"
#include "tuner/data/host_tensor.h"

namespace attnjit {

/// A spec with inputs on the host.
struct Workload {
  Spec spec;
  HostTensors inputs;
  Params params{};

  /// Poisoned outputs, with the optional ones that are usual, and copies of the tensors that are updated in place.
  HostTensors make_outputs() const;
  /// Of a backward pass: the attention that it differentiates, on the same tensors.
  Workload forward() const;
};

/// Unlike the API, which clamps what it cannot see, this refuses lengths and offsets that leave their tensors.
Workload load_workload(const Spec& spec, const std::filesystem::path& file, const Params& params);

/// Tensors in host memory, bound to their problem, for expressions to read. The memory must outlive it.
class HostBinding : public Environment {
 public:
  HostBinding(const Spec& spec, const Tensors& tensors, const Params& params);
  /// Shares the workload's tensors, and so may outlive it.
  explicit HostBinding(const Workload& workload);

  const Problem& problem() const { return problem_; }
  const Binding& binding() const { return binding_; }
  /// Variables with the dims filled in.
  Variables dims() const;
  /// An entry of an index tensor, saturated to 32 bits.
  std::int64_t index(std::string_view name, const Dims& position) const;

  double param(int index) const override { return binding_.param(index); }
  std::int64_t extent(int tensor, int axis) const override;
  double element(int tensor, std::span<const std::int64_t> indices) const override;

 private:
  HostTensors owned_;
  Tensors tensors_;
  Problem problem_;
  Binding binding_;
};

Variables dim_variables(const Geometry& geometry);

}  // namespace attnjit
