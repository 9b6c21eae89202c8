#pragma once

#include "generator/gpu/attention.h"

namespace attnjit::hip {

/// Attention on WMMA or MFMA, for f16 and bf16.
class MatrixFamily final : public gpu::AttentionFamily {
 public:
  using AttentionFamily::AttentionFamily;

  std::string_view name() const override { return "matrix"; }
  std::string objection(const Request& request) const override;
  std::vector<Knob> knobs(const Request& request) const override;
  std::string config_objection(const Request& request, const Config& config) const override;
  double cost(const Request& request, const Config& config) const override;
  bool needs_self_check() const override { return true; }

 private:
  gpu::AttentionShape shape(const Request& request, const Config& config) const override;
  void add_kernel(gpu::Source& source, const Request& request, const Config& config) const override;
};

}  // namespace attnjit::hip
