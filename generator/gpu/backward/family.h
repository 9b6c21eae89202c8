#pragma once

#include "generator/gpu/backward/steps.h"

namespace attnjit::gpu {

/// A family of the backward pass, which supplies the kernel of a `Sweep`. Its knobs are `tile_k` and `walk_q` for the
/// sweep that owns keys, `tile_q` and `walk_k` for the one that owns queries, `passes`, and its own.
class BackwardFamily : public Family {
 public:
  explicit BackwardFamily(const Platform& platform) : platform_(&platform) {}

  Pass pass() const final { return Pass::backward; }
  std::string objection(const Request& /*request*/) const override { return {}; }
  std::string config_objection(const Request& request, const Config& config) const override;
  double cost(const Request& request, const Config& config) const final;
  TileExtents tile(const Request& request, const Config& config) const final;
  Program build(const Request& request, const Config& config) const final;

 protected:
  const Platform& platform() const { return *platform_; }

  /// `own`, and the common ones. Each tile is at least the least of those that are swept.
  static std::vector<Knob> with_tiles(const std::vector<int>& owned, const std::vector<int>& walked,
                                      std::vector<Knob> own);

  virtual Packing packing(const Problem& problem) const { return Packing::exact(problem); }
  virtual SweepBlock block(const Sweep& sweep, const Config& config) const = 0;
  virtual std::string sweep_objection(const Sweep& sweep, const Config& config) const = 0;
  /// A multiprocessor's cycles for one pair.
  virtual double cycles(const Request& request, const Sweep& sweep, const Config& config) const = 0;
  /// Adds the family's constants, and includes its skeleton.
  virtual void add_kernel(Source& source, const Sweep& sweep, const Config& config) const = 0;
  virtual void add_first_steps(Context& /*context*/) const {}

 private:
  std::vector<Sweep> wanted_sweeps(const Request& request, const Config& config) const;

  const Platform* platform_;
};

}  // namespace attnjit::gpu
