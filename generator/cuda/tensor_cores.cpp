#include "generator/cuda/tensor_cores.h"

#include "generator/language/settings.h"
#include "support/errors.h"

namespace attnjit::cuda {

namespace {

bool is_aligned(const Problem& problem, std::string_view name) {
  return !problem.has(name) || problem.operand(name).stride_class == StrideClass::aligned;
}

}  // namespace

bool decodes_keys(const Problem& problem) {
  return problem.k_format != problem.dtype || !problem.definition->formulas.k_scale.is(1);
}

bool decodes_values(const Problem& problem) {
  if (problem.modes().value_is_key) return decodes_keys(problem);
  return problem.v_format != problem.dtype || !problem.definition->formulas.v_scale.is(1);
}

std::string tensor_core_objection(const Request& request) {
  const Problem& problem = request.problem;
  const Geometry& geometry = problem.geometry;
  const auto would_lose = [&](Format format) {
    return format != problem.dtype && (format == Format::f32 || format == Format::f16 || format == Format::bf16);
  };
  if (problem.dtype == Format::f32 || would_lose(problem.k_format) || would_lose(problem.v_format))
    return "it needs q in f16 or bf16, and k and v in the same type or quantised";
  if (request.target.compute_capability < (problem.dtype == Format::f16 ? 75 : 80))
    return "it needs sm_75 for f16, and sm_80 for bf16";
  if (geometry.head_dim % 8 != 0 || geometry.value_dim % 8 != 0 || geometry.pe_dim % 8 != 0)
    return "it needs head sizes that are multiples of 8";
  for (const auto& [name, is_copied] :
       std::initializer_list<std::pair<const char*, bool>>{{"q", true},
                                                           {"q_pe", true},
                                                           {"k", !decodes_keys(problem)},
                                                           {"k_pe", true},
                                                           {"v", !decodes_values(problem)}}) {
    if (is_copied && !is_aligned(problem, name))
      return fmt::format("it needs the rows of '{}' to be contiguous and aligned to 16 bytes", name);
  }
  return {};
}

void add_tensor_core_skeletons(Source& source, const TensorCoreOptions& options) {
  const Problem& problem = source.context().problem;
  source.add(fmt::format("#define MMA_TYPE \"{}\"\n", name_of(problem.dtype)));
  source.add_constant("reference_slack", options.reference_slack);
  source.add_constant("decoding_batch", options.decoding_batch);
  source.add_flag("keys_stay_e4m3", options.keys_stay_e4m3);
  source.add_flag("decodes_keys", decodes_keys(problem) && !options.keys_stay_e4m3);
  source.add_flag("decodes_values", decodes_values(problem));
  source.add_flag("keys_are_aligned", is_aligned(problem, "k"));
  source.add_flag("values_are_aligned", is_aligned(problem, "v"));
  for (const char* skeleton : {"queries", "tensor_cores", "decoding", "softmax"}) source.add_skeleton(skeleton);
}

}  // namespace attnjit::cuda
