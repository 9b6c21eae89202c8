#include <algorithm>

#include "generator/gpu/backward/family.h"
#include "generator/metal/families.h"
#include "generator/metal/tiled_family.h"

namespace attnjit::metal {
namespace {

using gpu::Sweep;

int simds_of(const Sweep& sweep, const Config& config) { return std::min(config["simds"], sweep.owned_tile / 8); }
int row_blocks(const Sweep& sweep, const Config& config) { return sweep.owned_tile / 8 / simds_of(sweep, config); }

int matrix_registers(const Sweep& sweep, const Config& config) {
  return row_blocks(sweep, config) * (sweep.summed_columns(sweep.packing.slab_columns) + 2 * sweep.walked_tile) / 4;
}

class SimdgroupBackwardFamily final : public gpu::BackwardFamily {
 public:
  SimdgroupBackwardFamily() : BackwardFamily(metal::platform()) {}

  std::string_view name() const override { return "simdgroup_backward"; }
  std::vector<Knob> knobs(const Request& /*request*/) const override {
    return with_tiles({32, 64, 16}, {32, 16, 64}, {{"simds", {4, 8, 2}, 8}});
  }

 private:
  gpu::SweepBlock block(const Sweep& sweep, const Config& config) const override {
    const int threads = 32 * simds_of(sweep, config);
    return {threads, sweep.strip_bytes(threads)};
  }

  std::string sweep_objection(const Sweep& sweep, const Config& config) const override {
    if (sweep.owned_tile % (8 * simds_of(sweep, config)) != 0) return "simds must be a power of two";
    return matrix_registers(sweep, config) > most_registers ? "a SIMD-group's matrices do not fit in its registers"
                                                            : "";
  }

  /// Each SIMD-group reads its operands through the L1 cache, which a threadgroup fills once.
  double cycles(const Request& /*request*/, const Sweep& sweep, const Config& config) const override {
    constexpr double free_registers = 88;
    const double bytes = operand_bytes(sweep.packing.format);
    const double reads = bytes * (0.125 / row_blocks(sweep, config) + 0.5 / sweep.walked_tile + 1.0 / sweep.owned_tile);
    const double crowding = std::max(1.0, matrix_registers(sweep, config) / free_registers);
    return (sweep.multiplied_columns(sweep.packing.slab_columns) * (1 + reads) + 20) / core_lanes * crowding;
  }

  void add_kernel(gpu::Source& source, const Sweep& /*sweep*/, const Config& /*config*/) const override {
    source.include("metal/simdgroup_backward.metal");
  }
};

}  // namespace

const Family& simdgroup_backward_family() {
  static const SimdgroupBackwardFamily family;
  return family;
}

}  // namespace attnjit::metal
