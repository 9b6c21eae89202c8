#include "generator/webgpu/staging.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "generator/kernel/summary_steps.h"
#include "generator/language/settings.h"
#include "generator/webgpu/source.h"
#include "support/elements.h"

namespace attnjit::webgpu {
namespace {

constexpr int threads = 128;
constexpr int long_axis = 4096;

/// A guess at an operand's elements, since its extents are not known until launch.
double likely_elements(const Operand& operand) {
  double elements = 1;
  for (const Axis& axis : operand.axes) {
    const bool batch = axis.rule == Axis::Rule::symbol && axis.symbol == Symbol::batch;
    elements *= axis.rule == Axis::Rule::fixed ? static_cast<double>(axis.extent) : batch ? 16 : long_axis;
  }
  return elements;
}

/// Of copying an operand. A sparse kernel reads its lists anyway, but should not copy what grows with the cache.
double copying_cost(const Problem& problem, const Operand& operand) {
  const double cost = likely_elements(operand);
  if (!problem.modes().sparse) return cost;
  if (operand.name == "indices") return long_axis - 2;
  return operand.name == "page_table" ? long_axis - 1 : cost;
}

/// What gather.wgsl and summarise.wgsl know of the tensor that they read, cut into cells, and of where they write.
void describe_source(Source& source, int tensor, const std::vector<int>& cell, const TensorAccess& destination) {
  const TensorAccess& access = source.context().tensors[static_cast<std::size_t>(tensor)];
  std::vector<std::string> axes;
  for (std::size_t axis = 0; axis < cell.size(); ++axis) {
    const std::string extent = source.size(max(access.extents[axis], 1));
    axes.push_back(fmt::format("Axis({}, {}, {})", extent, source.size(access.strides[axis]), cell[axis]));
  }
  if (axes.empty()) axes.emplace_back("Axis(1, 0, 1)");
  source.add_constant("rank", static_cast<int>(axes.size()));
  source.add_flag("reads_floats", is_float(access.dtype));
  source.add_offset("destination", destination.address.value);
  const std::string reader = source.reader(tensor);
  source.add(fmt::format("\nfn read_source(offset: i32) -> {} {{ return {}(offset); }}\n",
                         is_float(access.dtype) ? "f32" : "i32", reader));
  source.add("\nstruct Axis {\n  extent: i32,\n  stride: i32,\n  cell: i32,\n}\n");
  source.add(fmt::format("\nfn axes() -> array<Axis, rank> {{ return array({}); }}\n", fmt::join(axes, ", ")));
}

}  // namespace

bool prepares_queries(const Problem& problem) {
  return problem.definition->formulas.q_norm || problem.modes().rope != Rope::none;
}

int buffers_wanted(const Problem& problem) {
  constexpr int workspace = 1;
  const auto operands = static_cast<int>(std::ranges::count_if(problem.operands, &Operand::present));
  return operands + workspace - (prepares_queries(problem) ? 1 : 0);
}

TensorAccess reserve_copy(Context& context, int operand) {
  TensorAccess copy = context.tensors[static_cast<std::size_t>(operand)];
  const std::vector<Axis>& axes = context.problem.operand(operand).axes;
  Size elements = 1;
  Size room = 1;
  for (std::size_t axis = axes.size(); axis-- > 0;) {
    copy.strides[axis] = elements;
    elements = elements * max(copy.extents[axis], 1);
    // A symbol is never less than its extents, and it grows to a plan's bounds when the workspace is sized.
    const bool symbolic = axes[axis].rule == Axis::Rule::symbol;
    room = room * max(symbolic ? Size(axes[axis].symbol) + axes[axis].extent : copy.extents[axis], 1);
  }
  copy.dtype = is_float(copy.dtype) ? DType::f32 : DType::i32;
  copy.address = {Argument::Kind::scratch, 0, context.program.reserve(room * 4)};
  return copy;
}

void gather_smallest(Context& context, int count) {
  const Problem& problem = context.problem;
  std::vector<int> gathered;
  for (int index = 0; index < std::ssize(problem.operands); ++index) {
    const Operand& operand = problem.operand(index);
    if (operand.present && operand.use == Operand::Use::input && !operand.has_rows()) gathered.push_back(index);
  }
  std::ranges::stable_sort(gathered, {}, [&](int index) { return copying_cost(problem, problem.operand(index)); });
  gathered.resize(static_cast<std::size_t>(std::max(count, 0)));

  for (const int index : gathered) {
    const TensorAccess copy = reserve_copy(context, index);
    const Size elements = copy.extents.empty() ? 1 : copy.strides.front() * max(copy.extents.front(), 1);
    Source source(context);
    describe_source(source, index, std::vector<int>(copy.extents.size(), 1), copy);
    source.add_skeleton("gather.wgsl");
    context.program.steps.push_back(
        source.finish(fmt::format("gather_{}", index), ceil_div(elements, threads), threads));
    context.tensors[static_cast<std::size_t>(index)] = copy;
  }
}

void add_gather_steps(Context& context, int buffers) {
  gather_smallest(context, buffers_wanted(context.problem) - buffers);
}

void add_summary_steps(Context& context) {
  for (const SummaryStep& step : summary_steps(context)) {
    const Summary& summary = *step.summary;
    Source source(context);
    describe_source(source, summary.tensor, summary.cell, context.tensors[static_cast<std::size_t>(step.output)]);
    source.add_accessor("batch", Symbol::batch);
    source.add_accessor("groups", step.groups);
    source.add_accessor("parts", step.parts);
    ExprPrinter printer = source.printer();
    std::vector<std::string> ranges;
    for (const Interval& reach : summary.reach) {
      const std::string lo = Source::print(printer, reach.lo);
      ranges.push_back(fmt::format("vec2i({}, {})", lo, Source::print(printer, reach.hi)));
    }
    source.add(fmt::format("\nfn reach(b: i32) -> array<vec2i, rank> {{\n{}  return array({});\n}}\n", printer.lines(),
                           fmt::join(ranges, ", ")));
    source.add_skeleton("summarise.wgsl");
    context.program.steps.push_back(source.finish(step.name, step.grid, threads));
  }
}

}  // namespace attnjit::webgpu
