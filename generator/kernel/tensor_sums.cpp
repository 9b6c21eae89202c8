#include "generator/kernel/tensor_sums.h"

#include <algorithm>

namespace attnjit {
namespace {

constexpr int least_budget = 1 << 22;
constexpr int sum_bytes = sizeof(float);

/// 0 if all these loads of one tensor have a distinct index on the same axis.
Size may_meet(const std::vector<Adjoint>& loads, const std::vector<DistinctIndex>& distinct) {
  if (loads.empty()) return 0;
  const Expr first = loads.front().leaf;
  Size result = 1;
  for (std::size_t axis = 0; axis < first->args.size(); ++axis) {
    const auto found = std::ranges::find(distinct, first->args[axis], &DistinctIndex::index);
    const auto agrees = [&](const Adjoint& load) { return load.leaf->args[axis] == first->args[axis]; };
    if (found != distinct.end() && std::ranges::all_of(loads, agrees))
      result = result * less(Size::extent(first->index, static_cast<int>(axis)), found->extent);
  }
  return result;
}

}  // namespace

DistinctIndices distinct_query_indices(const Context& context) {
  Graph& graph = *context.hooks.graph;
  const DistinctIndex row{context.hooks.q_row, all_query_tokens(context.problem)};
  DistinctIndices indices;
  indices[by_head] = {{graph.variable(Var::h), context.problem.geometry.heads}};
  indices[by_sequence] = {{graph.variable(Var::b), Symbol::batch}, row};
  indices[by_chunk] = {row};
  if (context.problem.modes().q_layout == Layout::dense)
    indices[by_chunk].push_back({graph.variable(Var::q_idx), Symbol::q_tokens});
  return indices;
}

TensorSums::TensorSums(const Context& context, const GradientHooks& gradients,
                       const std::optional<DistinctIndices>& distinct) {
  const Problem& problem = context.problem;
  budget_ = max(all_query_tokens(problem) * problem.geometry.heads * problem.geometry.head_dim, least_budget);
  for (int output = 0; output < std::ssize(problem.operands); ++output) {
    const int tensor = problem.operand(output).gradient_of;
    if (!problem.operand(output).present || tensor < 0 || tensor >= std::ssize(problem.definition->tensors)) continue;
    Gradient& gradient = gradients_.emplace_back(Gradient{tensor, output, context.tensor(tensor).elements()});
    if (!distinct) continue;
    std::vector<Adjoint> loads = gradients.of_tensors();
    std::erase_if(loads, [&](const Adjoint& load) { return load.leaf->index != tensor; });
    for (const StrandAxis axis : strand_axes) gradient.is_shared[axis] = may_meet(loads, (*distinct)[axis]);
  }
}

Size TensorSums::affordable(StrandAxis axis, const Size& wanted, const Size& others) const {
  Size shared = 0;
  for (const Gradient& gradient : gradients_) {
    if (gradient.is_shared[axis] != 0) shared = shared + gradient.is_shared[axis] * gradient.elements;
  }
  return shared == 0 ? wanted : min(wanted, max(budget_ / max(shared * others, 1), 1));
}

void TensorSums::reserve(Context& context, const PerStrandAxis<Size>& strands, const Size& most_strands,
                         bool may_sum_in_place) {
  for (Gradient& gradient : gradients_) {
    const TensorAccess& output = context.tensor(gradient.output);
    gradient.copies = 1;
    for (const StrandAxis axis : strand_axes) {
      if (gradient.is_shared[axis] == 0) continue;
      gradient.copy_strides[axis] = gradient.is_shared[axis] * gradient.copies * gradient.elements;
      gradient.copies = gradient.copies * max(gradient.is_shared[axis] * strands[axis], 1);
    }
    gradient.dense_strides.resize(output.extents.size());
    Size stride = less(0, gradient.elements);
    for (std::size_t axis = output.extents.size(); axis-- > 0; stride = stride * output.extents[axis])
      gradient.dense_strides[axis] = stride;

    const bool is_own_sum = may_sum_in_place && output.dtype == DType::f32;
    gradient.is_in_place = is_own_sum ? less(gradient.copies, 2) * less(0, gradient.elements) : 0;
    // The exact size can shrink as the batch grows, but a plan's workspace is that of its largest launch. The loads of
    // an empty tensor add to one spare element.
    const Size most_copies = gradient.copies == 1 ? (is_own_sum ? 0 : 1) : max(most_strands, 1);
    const Size most = min(gradient.elements * most_copies, is_own_sum ? budget_ : max(budget_, gradient.elements));
    gradient.offset = context.program.reserve((most + 1) * sum_bytes);
    const Size bytes = less(gradient.is_in_place, 1) * gradient.copies * gradient.elements * sum_bytes;
    context.program.steps.push_back(fill_step({.offset = gradient.offset, .bytes = bytes}));
  }
}

}  // namespace attnjit
