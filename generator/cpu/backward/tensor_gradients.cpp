#include "generator/cpu/backward/tensor_gradients.h"

#include <algorithm>
#include <bit>

#include "generator/cpu/numerics.h"
#include "generator/expr/operators.h"
#include "support/errors.h"

namespace attnjit::cpu {
namespace {

DistinctIndices distinct_indices(const Context& context) {
  const Geometry& geometry = context.problem.geometry;
  Graph& graph = *context.hooks.graph;
  DistinctIndices indices = distinct_query_indices(context);
  // A strand has whole groups of heads, and strands meet the same keys only in different rounds.
  indices[by_head].push_back({graph.variable(Var::h) / geometry.group(), geometry.kv_heads});
  indices[by_chunk].push_back({graph.variable(Var::k_idx), Symbol::kv_tokens});
  return indices;
}

}  // namespace

TensorGradients::TensorGradients(const Context& context, const GradientHooks& gradients)
    : sums_(context, gradients, distinct_indices(context)) {}

void TensorGradients::begin(Context& context, const PerStrandAxis<Size>& strands, const Size& most_strands) {
  sums_.reserve(context, strands, most_strands, true);
  for (const Gradient& gradient : sums_.gradients()) {
    if (gradient.is_in_place != 0) add_total_step(context, gradient, 0, gradient.is_in_place);
  }
}

void TensorGradients::finish(Context& context) const {
  for (const Gradient& gradient : sums_.gradients())
    add_total_step(context, gradient, gradient.copies, less(gradient.is_in_place, 1));
}

/// Writes the sum of the first `copies`, if `runs` is 1. A work item has a run along the last axis.
void TensorGradients::add_total_step(Context& context, const Gradient& gradient, const Size& copies, const Size& runs) {
  constexpr int run_length = 4096;
  const std::vector<Size>& extents = context.tensor(gradient.tensor).extents;
  const Size length = extents.empty() ? 1 : extents.back();
  const Size runs_in_row = ceil_div(length, run_length);
  const Size grid = runs * (gradient.elements / length) * runs_in_row;
  Kernel::add_step(context, fmt::format("total_{}", gradient.tensor), grid, [&](Kernel& kernel, const Value& item) {
    const Value row = item / kernel.size(runs_in_row);
    const Value begin = item % kernel.size(runs_in_row) * run_length;
    std::vector<Value> position(extents.size());
    Value rest = row;
    for (std::size_t axis = std::max<std::size_t>(extents.size(), 1) - 1; axis-- > 0;) {
      position[axis] = rest % kernel.size(extents[axis]);
      rest = rest / kernel.size(extents[axis]);
    }
    const Pointer sums = kernel.workspace(gradient.offset, Scalar::f32) + row * kernel.size(length);
    kernel.loop(begin, min(begin + run_length, kernel.size(length)), 1, [&](const Value& i) {
      Variable total = kernel.variable(0.0);
      kernel.loop(kernel.own_size("copies", copies),
                  [&](const Value& copy) { total = total + sums[copy * kernel.size(gradient.elements) + i]; });
      if (!position.empty()) position.back() = i;
      const Format format = float_format(kernel.access(gradient.output).dtype);
      kernel.element(gradient.output, position).store(round_to(format, total));
    });
  });
}

TensorGradients::StrandSums TensorGradients::sums_of(Kernel& kernel, const PerStrandAxis<Value>& strand) const {
  StrandSums all;
  for (const Gradient& gradient : sums_.gradients()) {
    const TensorAccess& output = kernel.access(gradient.output);
    const Value is_in_place = kernel.size(gradient.is_in_place) > 0;
    Pointer copy = kernel.workspace(gradient.offset, Scalar::f32);
    for (const StrandAxis axis : strand_axes) copy = copy + strand[axis] * kernel.size(gradient.copy_strides[axis]);
    Sums& sums = all[gradient.tensor];
    sums.first = {select(is_in_place, kernel.tensor(gradient.output).address(), copy.address()), Scalar::f32};
    for (std::size_t axis = 0; axis < output.strides.size(); ++axis) {
      sums.strides.push_back(
          select(is_in_place, kernel.size(output.strides[axis]), kernel.size(gradient.dense_strides[axis])));
    }
  }
  return all;
}

Scatter::Scatter(Kernel& kernel, const TensorGradients::StrandSums& sums)
    : kernel_(kernel),
      sums_(sums),
      offsets_(kernel.local(Scalar::i64, kernel.lanes())),
      values_(kernel.floats(1, kernel.lanes())) {}

Value Scatter::index(const Scope& scope, Expr load, std::size_t axis) const {
  const Value last = kernel_.size(kernel_.access(load->index).extents[axis] + -1).to(Scalar::i32);
  return max(min(scope(load->args[axis]), last), 0);
}

Value Scatter::offset(Expr load, std::size_t axis, const Value& index) const {
  return index * sums_.at(load->index).strides[axis];
}

/// Lanes may name the same element, so they are added one at a time.
void Scatter::add(Expr load, const Value& offset, const Value& gradient) const {
  const auto add_at = [&](const Value& at, const Value& value) {
    (sums_.at(load->index).first + at).update(1, [&](const Value& sum) { return sum + value; });
  };
  if (offset.lanes() == 1 && std::has_single_bit(static_cast<unsigned>(gradient.lanes())))
    return add_at(offset, reduce(gradient, operator+));
  offsets_.store(offset.broadcast(gradient.lanes()));
  values_.store(gradient);
  for (int lane = 0; lane < gradient.lanes(); ++lane) add_at(offsets_[lane], values_[lane]);
}

void Scatter::add(const std::vector<Adjoint>& adjoints, const Scope& scope, const Value& counts) const {
  for (const auto& [load, gradient] : adjoints) {
    Value at = kernel_.constant(0, Scalar::i64);
    for (std::size_t axis = 0; axis < load->args.size(); ++axis) at = at + offset(load, axis, index(scope, load, axis));
    add(load, at, select(counts, scope(gradient), 0));
  }
}

GradientRun::GradientRun(Kernel& kernel, const Scatter& scatter, const Adjoint& adjoint, const Scope& first)
    : kernel_(kernel),
      scatter_(scatter),
      adjoint_(adjoint),
      fixed_offset_(kernel.constant(0, Scalar::i64)),
      sum_(kernel.variable(kernel.splat(0))) {
  const Expr load = adjoint.leaf;
  for (std::size_t axis = 0; axis < load->args.size(); ++axis) {
    const Value index = scatter.index(first, load, axis);
    if (load->args[axis].depends_on(uses(Var::k_idx, Var::s))) {
      indices_.emplace(axis, kernel.variable(index));
    } else {
      fixed_offset_ = fixed_offset_ + scatter.offset(load, axis, index);
    }
  }
}

void GradientRun::add(const Scope& pair, const Value& counts) {
  std::map<std::size_t, Value> next;
  Value stays = kernel_.constant(1, Scalar::i1);
  for (const auto& [axis, index] : indices_) {
    next[axis] = scatter_.index(pair, adjoint_.leaf, axis);
    stays = stays & equal(next[axis], index);
  }
  kernel_.when(any(~stays), [&] {
    flush();
    for (auto& [axis, index] : indices_) index = next[axis];
  });
  sum_ = sum_ + select(counts, pair(adjoint_.value), 0);
}

void GradientRun::flush() {
  Value offset = fixed_offset_;
  for (const auto& [axis, index] : indices_) offset = offset + scatter_.offset(adjoint_.leaf, axis, index);
  scatter_.add(adjoint_.leaf, offset, sum_);
  sum_ = 0;
}

}  // namespace attnjit::cpu
