#include "generator/kernel/interface.h"

#include <algorithm>

#include "support/elements.h"

namespace attnjit {

Size count_groups(const Summary& summary) {
  if (summary.groups == Summary::Groups::one) return 1;
  if (summary.groups == Summary::Groups::by_sequence) return max(Size(Symbol::batch), 1);
  return max(min(Size::extent(summary.tensor, summary.batch_axis), Symbol::batch), 1);
}

Size TensorAccess::elements() const {
  Size product = 1;
  for (const Size& extent : extents) product = product * extent;
  return product;
}

std::vector<TensorAccess> locate_tensors(const Problem& problem, const std::vector<Summary>& summaries,
                                         Program& program) {
  std::vector<TensorAccess> tensors;
  for (const Operand& operand : problem.operands) {
    const int index = static_cast<int>(tensors.size());
    TensorAccess& access = tensors.emplace_back(TensorAccess{{Argument::Kind::tensor, index}, operand.dtype, {}, {}});
    for (int axis = 0; axis < static_cast<int>(operand.axes.size()); ++axis) {
      access.extents.push_back(Size::extent(index, axis));
      access.strides.push_back(Size::stride(index, axis));
    }
  }
  for (const Summary& summary : summaries) {
    TensorAccess access{
        {Argument::Kind::scratch}, is_float(problem.operand(summary.tensor).dtype) ? DType::f32 : DType::i32, {}, {}};
    access.extents.push_back(count_groups(summary));
    for (int axis = 0; const int cell : summary.cell) {
      const Size extent = Size::extent(summary.tensor, axis++);
      access.extents.push_back(cell == Summary::whole_axis ? 1 : max(ceil_div(extent, cell), 1));
    }
    access.extents.emplace_back(Summary::fields);
    access.strides.assign(access.extents.size(), 1);
    for (std::size_t axis = access.extents.size() - 1; axis-- > 0;)
      access.strides[axis] = access.strides[axis + 1] * access.extents[axis + 1];
    access.address.value = program.reserve(access.elements() * 4);
    tensors.push_back(access);
  }
  return tensors;
}

std::size_t position_of(std::vector<Argument>& arguments, const Argument& argument) {
  const auto position = static_cast<std::size_t>(std::ranges::find(arguments, argument) - arguments.begin());
  if (position == arguments.size()) arguments.push_back(argument);
  return position;
}

}  // namespace attnjit
