#include "generator/cuda/tensor_cores.h"

#include "generator/language/settings.h"
#include "support/errors.h"

namespace attnjit::cuda {

std::string tensor_core_objection(const Problem& problem) {
  const Geometry& geometry = problem.geometry;
  const Formulas& formulas = problem.definition->formulas;
  if (std::string objection = dense_attention_objection(problem); !objection.empty()) return objection;
  if (problem.dtype == Format::f32 || problem.k_format != problem.dtype || problem.v_format != problem.dtype)
    return "it needs q, k and v all in f16, or all in bf16";
  if (geometry.head_dim % 8 != 0 || geometry.value_dim % 8 != 0 || geometry.pe_dim % 8 != 0)
    return "it needs head sizes that are multiples of 8";
  if (!formulas.k_scale.is(1) || !formulas.v_scale.is(1) || formulas.q_norm || problem.modes().rope != Rope::none)
    return "it copies rows as they are stored, and so has no k_scale, v_scale, q_norm or rope";
  for (const char* name : {"q", "q_pe", "k", "k_pe", "v"}) {
    if (problem.has(name) && problem.operand(name).stride_class != StrideClass::aligned)
      return fmt::format("it needs the rows of '{}' to be contiguous and aligned to 16 bytes", name);
  }
  return {};
}

void add_tensor_core_skeletons(Source& source, int reference_slack) {
  source.add(fmt::format("#define MMA_TYPE \"{}\"\n", name_of(source.context().problem.dtype)));
  source.add_constant("reference_slack", reference_slack);
  source.add_skeleton("tensor_cores.cuh");
  source.add_skeleton("softmax.cuh");
}

}  // namespace attnjit::cuda
