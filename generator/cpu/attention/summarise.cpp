#include "generator/cpu/attention/summarise.h"

#include <algorithm>

#include "generator/cpu/scope.h"
#include "generator/kernel/summary_steps.h"
#include "support/arithmetic.h"

namespace attnjit::cpu {
namespace {

/// A cell has more rows than the hardware prefetcher has streams. This reaches into the next cells.
constexpr int elements_ahead = 256;

using Box = std::vector<Range>;

Box box_of(Kernel& kernel, const SummaryStep& step, const Value& group) {
  std::vector<std::pair<Variable, Variable>> hull;
  std::vector<Expr> ends;
  for (const Interval& reach : step.summary->reach) {
    const Variable lo = kernel.variable(int32_max);
    hull.emplace_back(lo, kernel.variable(0));
    ends.insert(ends.end(), {reach.lo, reach.hi});
  }
  const Value end = select(group + 1 < kernel.size(step.groups), group + 1, kernel.size(Symbol::batch));
  kernel.loop(group, end, 1, [&](const Value& b) {
    Scope sequence = Scope(kernel).with(Var::b, b);
    sequence.hoist(ends);
    for (std::size_t axis = 0; auto& [lo, hi] : hull) {
      const Interval& reach = step.summary->reach[axis++];
      lo = min(lo, sequence.index(reach.lo));
      hi = max(hi, sequence.index(reach.hi));
    }
  });
  Box box;
  for (const auto& [lo, hi] : hull) box.push_back({lo, hi});
  return box;
}

void summarise(Kernel& kernel, const Summary& summary, const Box& elements, const Pointer& fields) {
  const TensorAccess& source = kernel.access(summary.tensor);
  const Type type = kernel.problem().definition->tensors[static_cast<std::size_t>(summary.tensor)].type;
  const bool real = type == Type::real;
  const bool in_order = !real && std::ranges::count(summary.cell, Summary::whole_axis) == std::ssize(summary.cell);
  const int lanes = in_order ? 1 : kernel.lanes();
  const Scalar scalar = real ? Scalar::f32 : Scalar::i32;
  Variable least = kernel.variable(kernel.constant(real ? infinity : int32_max, scalar, lanes));
  Variable greatest = kernel.variable(kernel.constant(real ? -infinity : int32_min, scalar, lanes));
  Variable irregular = kernel.variable(kernel.constant(0, Scalar::i32, lanes));
  const auto add = [&](const Value& stored) {
    Value value = to_language(stored, source.dtype, type);
    if (type == Type::boolean) value = value.zero_extended(scalar);
    if (real || in_order) irregular = irregular | (real ? ~equal(value, value) : value < greatest).to(Scalar::i32);
    least = min(value, least);
    greatest = max(value, greatest);
  };

  const std::function<void(std::size_t, const Pointer&)> scan = [&](std::size_t axis, const Pointer& first) {
    if (axis == elements.size()) return add(first.load());
    const Value stride = kernel.size(source.strides[axis]);
    const Value end = elements[axis].hi + 1;
    Value rest = elements[axis].lo;
    if (axis + 1 == elements.size() && lanes > 1) {
      rest = select(equal(stride, 1), end - max(end - rest, 0) % lanes, rest);
      kernel.loop(elements[axis].lo, rest, lanes, [&](const Value& index) {
        (first + index + elements_ahead).prefetch();
        add((first + index).load(lanes));
      });
    }
    kernel.loop(rest, end, 1, [&](const Value& index) { scan(axis + 1, first + index * stride); });
  };
  scan(0, kernel.tensor(summary.tensor));

  (fields + int{Summary::least}).store(reduce(least, min));
  (fields + int{Summary::greatest}).store(reduce(greatest, max));
  (fields + int{Summary::irregular}).store(reduce(irregular, operator|) & 1);
}

void fill_part(Kernel& kernel, const SummaryStep& step, const Value& item) {
  const std::vector<int>& cell = step.summary->cell;
  const Value parts = kernel.own_size("parts", step.parts);
  const Value group = item / parts;
  const Value part = item % parts;
  const Box box = box_of(kernel, step, group);
  std::vector<Value> counts(box.size());
  Value live = (box.front().lo <= box.front().hi).zero_extended(Scalar::i64);
  for (std::size_t axis = 0; axis < box.size(); ++axis) {
    if (cell[axis] == Summary::whole_axis) continue;
    counts[axis] = box[axis].hi / cell[axis] - box[axis].lo / cell[axis] + 1;
    live = live * counts[axis];
  }

  kernel.loop(live * part / parts, live * (part + 1) / parts, 1, [&](const Value& number) {
    Box elements = box;
    Pointer fields = kernel.element(step.output, {group});
    Value rest = number;
    for (std::size_t axis = box.size(); axis-- > 0;) {
      if (cell[axis] == Summary::whole_axis) continue;
      const Value index = box[axis].lo / cell[axis] + rest % counts[axis];
      rest = rest / counts[axis];
      fields = fields + index * kernel.size(kernel.access(step.output).strides[axis + 1]);
      const Value first = index * cell[axis];
      elements[axis] = {max(first, box[axis].lo), min(first + (cell[axis] - 1), box[axis].hi)};
    }
    summarise(kernel, *step.summary, elements, fields);
  });
}

}  // namespace

void add_summary_steps(Context& context) {
  for (const SummaryStep& step : summary_steps(context)) {
    Kernel::add_step(context, step.name, step.grid,
                     [&](Kernel& kernel, const Value& item) { fill_part(kernel, step, item); });
    context.program.steps.back().is_per_batch = 1;
  }
}

}  // namespace attnjit::cpu
