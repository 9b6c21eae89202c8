#include <algorithm>

#include "generator/gpu/backward/portable.h"
#include "generator/webgpu/families.h"
#include "generator/webgpu/staging.h"
#include "generator/webgpu/target.h"

namespace attnjit::webgpu {
namespace {

class BackwardFamily final : public gpu::PortableBackwardFamily {
 public:
  BackwardFamily() : PortableBackwardFamily(webgpu::platform()) {}

 private:
  /// Configs beyond a browser's guaranteed limits are left to the tuner.
  double cycles(const Request& request, const gpu::Sweep& sweep, const Config& config) const override {
    const bool is_guaranteed = block(sweep, config).shared_bytes + 1024 <= guaranteed_shared_bytes;
    return PortableBackwardFamily::cycles(request, sweep, config) * (is_guaranteed ? 1 : 4);
  }

  void add_kernel(gpu::Source& source, const gpu::Sweep& sweep, const Config& config) const override {
    source.add_constant("pair_columns", sweep.walked_tile / 8);
    source.add_flag("is_sparse", false);
    source.add_flag("score_can_hide", source.context().mask.score_can_hide);
    PortableBackwardFamily::add_kernel(source, sweep, config);
  }

  /// The step with the most bindings packs `q`, `q_pe`, `grad_out` and `out` into the workspace.
  void add_first_steps(Context& context) const override {
    const auto others = std::ranges::count_if(context.problem.operands, [](const Operand& each) {
      return each.present && each.use == Operand::Use::input && !each.has_rows();
    });
    gather_smallest(context, (context.problem.has("q_pe") ? 5 : 4) + static_cast<int>(others) - guaranteed_buffers);
  }
};

}  // namespace

const Family& backward_family() {
  static const BackwardFamily family;
  return family;
}

}  // namespace attnjit::webgpu
