#include "generator/cuda/tensor_cores.h"

#include <algorithm>

#include "generator/kernel/order_knobs.h"
#include "generator/language/settings.h"
#include "support/errors.h"

namespace attnjit::cuda {

namespace {

bool is_aligned(const Problem& problem, std::string_view name) {
  return !problem.has(name) || problem.operand(name).stride_class == StrideClass::aligned;
}

}  // namespace

bool converts_queries(const Problem& problem) { return problem.dtype != problem.operand_format(); }

bool dequantises_keys(const Problem& problem) {
  return problem.k_format != problem.operand_format() || !problem.definition->formulas.k_scale.is(1) ||
         (problem.geometry.pe_dim > 0 && converts_queries(problem));  // `k_pe` has the queries' type.
}

bool dequantises_values(const Problem& problem) {
  if (problem.modes().value_is_key) return dequantises_keys(problem);
  return problem.v_format != problem.operand_format() || !problem.definition->formulas.v_scale.is(1);
}

FoldedScales foldable_scales(const Problem& problem) {
  if (problem.modes().value_is_key || problem.geometry.pe_dim > 0) return {};
  const auto is_foldable = [](Format format, int dim, Expr scale) {
    return size_of(stored_dtype(format)) == 1 && stored_bytes(format, dim) % 4 == 0 && !scale.depends_on(uses(Var::d));
  };
  const Formulas& formulas = problem.definition->formulas;
  return {is_foldable(problem.k_format, problem.geometry.head_dim, formulas.k_scale),
          is_foldable(problem.v_format, problem.geometry.value_dim, formulas.v_scale)};
}

std::string operand_objection(const Request& request) {
  const Problem& problem = request.problem;
  if (problem.operand_format() == Format::f32) return "it needs one of q, k and v in 16 bits or fewer";
  if (request.target.compute_capability < (problem.operand_format() == Format::f16 ? 75 : 80))
    return "it needs sm_75 for f16, and sm_80 for bf16";
  return {};
}

std::string tensor_core_objection(const Request& request) {
  const Problem& problem = request.problem;
  const Geometry& geometry = problem.geometry;
  if (std::string objection = operand_objection(request); !objection.empty()) return objection;
  if (geometry.head_dim % 8 != 0 || geometry.value_dim % 8 != 0 || geometry.pe_dim % 8 != 0)
    return "it needs head sizes that are multiples of 8";
  for (const auto& [name, is_copied] :
       std::initializer_list<std::pair<const char*, bool>>{{"q", true},
                                                           {"q_pe", true},
                                                           {"k", !dequantises_keys(problem)},
                                                           {"k_pe", true},
                                                           {"v", !dequantises_values(problem)}}) {
    if (is_copied && !is_aligned(problem, name))
      return fmt::format("it needs the rows of '{}' to be contiguous and aligned to 16 bytes", name);
  }
  return {};
}

void add_tensor_core_knobs(const Request& request, std::vector<Knob>& knobs) {
  constexpr int usual_rows = 128;
  Staging::add_knob(request, knobs);
  std::ranges::copy(order_knobs(request, usual_rows), std::back_inserter(knobs));
}

void add_operand_type(gpu::Source& source) {
  const Format format = source.problem().operand_format();
  source.add(fmt::format("#define MMA_TYPE \"{}\"\n", name_of(format)));
  source.add_format("operand", format);
}

void add_tensor_core_names(gpu::Source& source, const TensorCoreOptions& options) {
  const Problem& problem = source.problem();
  add_operand_type(source);
  source.add_constant("rescale_threshold", source.problem().gives("max_scores") ? 0 : options.rescale_threshold);
  source.add_constant("dequantise_batch", options.dequantise_batch);
  source.add_flag("keys_stay_e4m3", options.keys_stay_e4m3);
  source.add_flag("values_stay_e4m3", options.values_stay_e4m3);
  source.add_flag("converts_queries", converts_queries(problem));
  source.add_flag("dequantises_keys", dequantises_keys(problem) && !options.staging.folded().keys);
  source.add_flag("dequantises_values", dequantises_values(problem) && !options.staging.folded().values);
  source.add_flag("scales_each_output", source.context().hooks.out_scale.depends_on(uses(Var::d)));
  options.staging.add_names(source);
}

}  // namespace attnjit::cuda
