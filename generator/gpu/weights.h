#pragma once

#include "generator/gpu/attention.h"

namespace attnjit::gpu {

/// The steps of `kind = weights`, around the skeleton that `add_kernel` adds.
Program build_weights(AttentionSteps& steps, const Request& request, const std::string& name,
                      const AttentionSteps::AddKernel& add_kernel);

/// `kind = weights` in plain f32 arithmetic, on any C++ platform. A thread scores one key for all rows of a tile.
class WeightsFamily final : public AttentionFamily {
 public:
  using AttentionFamily::AttentionFamily;

  std::string_view name() const override { return "weights"; }
  Pass pass() const override { return Pass::weights; }
  std::string objection(const Request& /*request*/) const override { return {}; }
  std::vector<Knob> knobs(const Request& request) const override;
  double cost(const Request& request, const Config& config) const override;

 private:
  AttentionShape shape(const Request& request, const Config& config) const override;
  void add_kernel(Source& source, const Request& request, const Config& config) const override;
  std::string entry_point() const override { return "weigh_rows"; }
};

}  // namespace attnjit::gpu
