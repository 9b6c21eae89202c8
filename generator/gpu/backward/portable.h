#pragma once

#include "generator/gpu/backward/family.h"

namespace attnjit::gpu {

/// Register-blocked products in plain f32 arithmetic, for any platform, format and head size.
class PortableBackwardFamily : public BackwardFamily {
 public:
  using BackwardFamily::BackwardFamily;

  std::string_view name() const override { return "portable_backward"; }
  std::vector<Knob> knobs(const Request& request) const override;

 protected:
  SweepBlock block(const Sweep& sweep, const Config& config) const final;
  std::string sweep_objection(const Sweep& sweep, const Config& config) const final;
  double cycles(const Request& request, const Sweep& sweep, const Config& config) const override;
  void add_kernel(Source& source, const Sweep& sweep, const Config& config) const override;
};

}  // namespace attnjit::gpu
