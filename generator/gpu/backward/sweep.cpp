#include "generator/gpu/backward/sweep.h"

#include <algorithm>

#include "generator/gpu/backward/hooks.h"
#include "support/arithmetic.h"

namespace attnjit::gpu {
namespace {

constexpr int chunk_columns = 8;

bool is_grid(Expr node) {
  const auto varies = [](Expr index) { return index.depends_on(uses(Var::q_idx, Var::k_idx)); };
  return node->op == Op::load && std::ranges::count_if(node->args, varies) > 1;
}

bool reads_product(const Adjoint& term) {
  return term.value.depends_on(uses(Var::s)) || term.leaf.depends_on(uses(Var::s));
}

}  // namespace

Packing::Packing(const Geometry& geometry, Format stored, int slab, bool is_swizzled)
    : format(stored),
      slab_columns(slab),
      swizzles(is_swizzled),
      rotary_column(round_up<int>(geometry.head_dim, chunk_columns)),
      depth(rotary_column + geometry.pe_dim),
      value_dim(geometry.value_dim),
      depth_slabs(round_up<int>(depth, slab) / slab),
      value_slabs(round_up<int>(value_dim, slab) / slab) {}

Packing Packing::exact(const Problem& problem) {
  const Formulas& formulas = problem.definition->formulas;
  const std::array formats = {problem.k_format, problem.v_format, problem.out_format};
  const bool is_kept = std::ranges::count(formats, problem.dtype) == std::ssize(formats) && formulas.out_scale.is(1) &&
                       !formulas.dropout;
  return {problem.geometry, is_kept ? problem.dtype : Format::f32, 32, false};
}

BackwardSurvey::BackwardSurvey(const Problem& problem) : BackwardSurvey(problem, Hooks(problem)) {}

BackwardSurvey::BackwardSurvey(const Problem& problem, const Hooks& hooks)
    : BackwardSurvey(problem, hooks, PairGradients(problem, hooks).hooks) {}

BackwardSurvey::BackwardSurvey(const Problem& problem, const Hooks& hooks, const GradientHooks& gradients)
    : needs(problem, gradients),
      has_score_terms(!gradients.of_score.empty()),
      terms_read_product(std::ranges::any_of(gradients.of_score, reads_product)),
      reads_grids(std::ranges::any_of(schedule({hooks.mask, hooks.score}), is_grid)),
      is_plain(problem.modes().normalize == Normalize::softmax && hooks.score.is(Var::s) && hooks.kept.is(1)) {}

int Sweep::strip_bytes(int threads) const {
  constexpr int placeholder = 32;
  return placeholder + (strips() == 0 ? 0 : 4 * strips() * owned_tile * (walked_tile + 1) + 12 * threads);
}

int Sweep::summed_columns(int step) const {
  return (sums_products ? round_up<int>(packing.depth, step) : 0) +
         (sums_values ? round_up<int>(packing.value_dim, step) : 0);
}

int Sweep::multiplied_columns(int step) const {
  return round_up<int>(packing.depth, step) * (adds_queries ? 2 : 1) +
         (differentiates() ? round_up<int>(packing.value_dim, step) : 0) + summed_columns(step);
}

std::vector<Sweep> list_sweeps(const Request& request, const Config& config, const Packing& packing,
                               const Needs& needs) {
  const auto& survey = request.analysis<BackwardSurvey>();
  const bool fuses = is_fused(config) && needs.grad_q && needs.grad_k;
  std::vector<Sweep> sweeps;
  const auto add = [&](Sweep sweep) {
    if (config["passes"] == 2 && sweep.differentiates() && sweep.sums_values) {
      sweeps.push_back({sweep.side, sweep.owned_tile, sweep.walked_tile, packing, &survey, false, true});
      sweep.sums_values = false;
    }
    if (sweep.differentiates() || sweep.sums_values) sweeps.push_back(sweep);
  };
  add({Side::keys, config["tile_k"], config["walk_q"], packing, &survey, needs.grad_k, needs.grad_v, false, fuses});
  add({Side::queries, config["tile_q"], config["walk_k"], packing, &survey, needs.grad_q && !fuses, needs.out,
       survey.has_score_terms});
  return sweeps;
}

}  // namespace attnjit::gpu
