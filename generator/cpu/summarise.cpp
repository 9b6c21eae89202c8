#include "generator/cpu/summarise.h"

#include "generator/cpu/scope.h"
#include "support/arithmetic.h"
#include "support/errors.h"

namespace attnjit::cpu {
namespace {

void summarise_cell(Kernel& kernel, const Summary& summary, int output, const Value& cell) {
  const TensorAccess& source = kernel.access(summary.tensor);
  const Type type = kernel.problem().definition->tensors[static_cast<std::size_t>(summary.tensor)].type;
  const bool real = type == Type::real;
  const Scalar scalar = real ? Scalar::f32 : Scalar::i32;
  Variable least = kernel.variable(kernel.constant(real ? infinity : int32_max, scalar));
  Variable greatest = kernel.variable(kernel.constant(real ? -infinity : int32_min, scalar));
  Variable irregular = kernel.variable(kernel.constant(0, Scalar::i1));

  const std::function<void(std::size_t, const Pointer&)> scan = [&](std::size_t axis, const Pointer& element) {
    if (axis == summary.cell.size()) {
      Value value = to_language(element.load(), source.dtype, type);
      if (type == Type::boolean) value = value.zero_extended(scalar);
      irregular = irregular | (real ? ~equal(value, value) : value < greatest);
      least = min(value, least);
      greatest = max(value, greatest);
      return;
    }
    const TensorAccess& grid = kernel.access(output);
    const Value extent = kernel.size(max(source.extents[axis], 1));
    const Value size = summary.cell[axis] == Summary::whole_axis ? extent : Value(summary.cell[axis]);
    const Value first =
        cell / kernel.size(grid.strides[axis] / int{Summary::fields}) % kernel.size(grid.extents[axis]) * size;
    kernel.loop(first, min(first + size, extent), 1,
                [&](const Value& index) { scan(axis + 1, element + index * kernel.size(source.strides[axis])); });
  };
  scan(0, kernel.tensor(summary.tensor));

  const Pointer fields = kernel.tensor(output) + cell * int{Summary::fields};
  (fields + int{Summary::least}).store(least);
  (fields + int{Summary::greatest}).store(greatest);
  (fields + int{Summary::irregular}).store(irregular.get().zero_extended(Scalar::i32));
}

}  // namespace

void add_summary_steps(Context& context) {
  for (std::size_t i = 0; i < context.mask.summaries.size(); ++i) {
    const std::size_t output = context.problem.operands.size() + i;
    const Size cells = context.tensors[output].elements() / int{Summary::fields};
    Kernel::add_step(context, fmt::format("summarise_{}", i), cells, [&](Kernel& kernel, const Value& cell) {
      summarise_cell(kernel, context.mask.summaries[i], static_cast<int>(output), cell);
    });
  }
}

}  // namespace attnjit::cpu
