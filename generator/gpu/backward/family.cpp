#include "generator/gpu/backward/family.h"

#include <algorithm>

#include "generator/gpu/summaries.h"
#include "support/errors.h"

namespace attnjit::gpu {

std::vector<Knob> BackwardFamily::with_tiles(const std::vector<int>& owned, const std::vector<int>& walked,
                                             std::vector<Knob> own) {
  const auto knob = [](const char* name, const std::vector<int>& swept) {
    return Knob{name, swept, std::ranges::max(swept), std::ranges::min(swept)};
  };
  own.insert(own.end(), {knob("tile_k", owned), knob("walk_q", walked), knob("tile_q", owned), knob("walk_k", walked),
                         knob("passes", {1, 2})});
  return own;
}

std::vector<Sweep> BackwardFamily::wanted_sweeps(const Request& request, const Config& config) const {
  return list_sweeps(request, config, packing(request.problem), request.analysis<BackwardSurvey>().needs);
}

// A tuning record and a self-check serve any choice of dQ, dK and dV, so a config must have room for them all.
std::string BackwardFamily::config_objection(const Request& request, const Config& config) const {
  std::string uneven = power_of_two_objection(config, {"tile_k", "walk_q", "tile_q", "walk_k"});
  if (!uneven.empty()) return uneven;
  Needs all = request.analysis<BackwardSurvey>().needs;
  all.grad_q = all.grad_k = all.grad_v = true;
  std::vector<Sweep> sweeps = list_sweeps(request, config, packing(request.problem), all);
  std::ranges::copy(wanted_sweeps(request, config), std::back_inserter(sweeps));
  for (const Sweep& sweep : sweeps) {
    std::string objection = sweep_objection(sweep, config);
    if (objection.empty()) objection = shared_memory_objection(request.target, block(sweep, config).shared_bytes);
    if (!objection.empty()) return objection;
  }
  return {};
}

double BackwardFamily::cost(const Request& request, const Config& config) const {
  double sum = 0;
  for (const Sweep& sweep : wanted_sweeps(request, config)) sum += cycles(request, sweep, config);
  return sum;
}

// A block that owns keys classifies tiles for all heads of their group at once.
TileExtents BackwardFamily::tile(const Request& request, const Config& config) const {
  return {request.problem.geometry.group(), std::max(config["tile_q"], config["walk_q"]),
          std::max(config["tile_k"], config["walk_k"])};
}

Program BackwardFamily::build(const Request& request, const Config& config) const {
  Context context(request, tile(request, config));
  add_first_steps(context);
  add_summary_steps(*platform_, context);
  const std::vector<Sweep> sweeps = wanted_sweeps(request, config);
  BackwardSteps steps(*platform_, context, packing(request.problem), sweeps, config["tile_q"]);
  for (const Sweep& sweep : sweeps)
    steps.add_sweep(sweep, block(sweep, config), [&](Source& source) { add_kernel(source, sweep, config); });
  return steps.finish();
}

}  // namespace attnjit::gpu
