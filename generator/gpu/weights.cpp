#include "generator/gpu/weights.h"

#include <algorithm>

#include "generator/gpu/portable.h"
#include "generator/gpu/summaries.h"
#include "generator/kernel/weight_strands.h"
#include "support/arithmetic.h"

namespace attnjit::gpu {
namespace {

constexpr int items_per_worker = 8;

void add_strands(Source& source, const WeightStrands& strands) {
  source.add_size("strands", strands.count);
  source.add_size("output_keys", Symbol::keys);
  source.add_memory("sums_memory", strands.sums);
}

void add_totals_step(AttentionSteps& steps, const WeightStrands& strands) {
  const Platform& platform = steps.platform();
  const int heads = steps.context().problem.geometry.heads;
  const int threads = std::min(256, platform.most_helper_threads);
  const auto source = platform.make_source(platform, steps.context());
  source->add_constant("heads", heads);
  add_strands(*source, strands);
  source->add_rows("key_totals");
  source->include_common("kinds/key_totals");
  const Size grid = Size(Symbol::batch) * heads * ceil_div(Size(Symbol::keys), threads);
  steps.context().program.steps.push_back(source->finish("total_keys", grid, threads));
}

}  // namespace

Program build_weights(AttentionSteps& steps, const Request& request, const std::string& name,
                      const AttentionSteps::AddKernel& add_kernel) {
  Context& context = steps.context();
  const Problem& problem = request.problem;
  const WeightStrands strands(request, steps.tiling(), request.target.workers * items_per_worker, context.program);
  add_summary_steps(steps.platform(), context);
  const auto source = steps.begin_scoring();
  add_strands(*source, strands);
  source->add_flag("has_weights", problem.gives("weights"));
  source->add_flag("has_key_totals", problem.gives("key_totals"));
  source->add_flag("uses_sparsemax", problem.modes().normalize == Normalize::sparsemax);
  source->add_rows("weights");
  add_kernel(*source);
  context.program.steps.push_back(
      source->finish(name, strands.items, steps.shape().threads, steps.shape().shared_bytes));
  if (problem.gives("key_totals")) add_totals_step(steps, strands);
  return steps.take_program();
}

std::vector<Knob> WeightsFamily::knobs(const Request& /*request*/) const {
  std::vector<Knob> knobs = unsplit_knobs();
  knobs.insert(knobs.end(), {{"tile_q", {8, 4, 1}, 16}, {"warps", {4, 8, 2}, 8}});
  return knobs;
}

double WeightsFamily::cost(const Request& request, const Config& config) const {
  return 1 + 1.0 / shape(request, config).rows.rows();
}

AttentionShape WeightsFamily::shape(const Request& request, const Config& config) const {
  const Geometry& geometry = request.problem.geometry;
  const RowTile rows = row_tile(request.problem, config["tile_q"]);
  const int threads = platform().warp_size * config["warps"];
  return {rows, threads, threads, static_cast<int>(round_up(rows.rows() * query_bytes(geometry), 16))};
}

void WeightsFamily::add_kernel(Source& source, const Request& request, const Config& config) const {
  for (const char* name : {"chunk_rows", "resident_rows"})
    source.add_constant(name, shape(request, config).rows.rows());
  source.include("gpu/kinds/weights.h");
}

}  // namespace attnjit::gpu
