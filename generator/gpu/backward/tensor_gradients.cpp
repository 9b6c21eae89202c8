#include "generator/gpu/backward/tensor_gradients.h"

#include <algorithm>

#include "generator/analysis/linear.h"
#include "generator/expr/operators.h"
#include "generator/gpu/hooks.h"
#include "support/errors.h"

namespace attnjit::gpu {
namespace {

using enum Var;

/// The runs of a tile's pairs along which a load reads one element. The skeletons number them alike.
enum class Lines : std::uint8_t { pairs, rows, columns, diagonals };

Lines lines_of(const Hooks& hooks, Expr load) {
  if (load.depends_on(uses(s))) return Lines::pairs;
  if (!load.depends_on(uses(k_idx))) return Lines::rows;
  if (!load.depends_on(uses(q_idx))) return Lines::columns;
  return distance_terms(hooks, load) == std::vector{load} ? Lines::diagonals : Lines::pairs;
}

Expr substitute(Expr expr, Var from, Var to) {
  Graph& graph = expr.graph();
  return graph.import(expr, [&](Expr node, const auto&) { return node.is(from) ? graph.variable(to) : Expr(); });
}

/// Whether some index of `load` moves by `slope`, or against it, and is clamped nowhere in a tile.
Expr tells_apart(Expr load, Linear slope) {
  Graph& graph = load.graph();
  const auto linear = linear_nodes(load->args);
  Expr found = graph.boolean(false);
  for (std::size_t axis = 0; axis < load->args.size(); ++axis) {
    const Expr index = load->args[axis];
    if (!linear.contains(index) || index.depends_on(uses(s))) continue;
    if (linear.at(index) != slope && linear.at(index) != Linear{-slope.q, -slope.k}) continue;
    const auto is_within = [&](Var query, Var key) {
      const Expr corner = substitute(substitute(index, q_idx, query), k_idx, key);
      return (corner >= 0) & (corner < graph.extent(load->index, static_cast<int>(axis)));
    };
    found = found | (is_within(q_lo, k_hi) & is_within(q_hi, k_lo));
  }
  return found;
}

/// If true, no two lines of a tile read the same element.
Expr lines_differ(Expr load, Lines lines) {
  if (lines == Lines::pairs) return tells_apart(load, {1, 0}) & tells_apart(load, {0, 1});
  return tells_apart(load, {lines == Lines::columns ? 0 : 1, lines == Lines::rows ? 0 : -1});
}

}  // namespace

TensorGradients::TensorGradients(const Platform& platform, Context& context, const GradientHooks& gradients, int tile)
    : platform_(platform),
      context_(context),
      is_ordered_(context.batch_invariant || !platform.adds_atomically),
      sums_(context, gradients, is_ordered_ ? std::optional(distinct_query_indices(context)) : std::nullopt),
      items_(context.problem, Side::queries, tile) {
  Size strands = 1;
  Size most_strands = 1;
  for (const StrandAxis axis : strand_axes) {
    items_.strands[axis] = sums_.affordable(axis, items_.counts[axis], strands);
    strands = strands * items_.strands[axis];
    most_strands = most_strands * max(items_.counts[axis], 1);
  }
  sums_.reserve(context, items_.strands, most_strands, platform.has_pointers);
  for (const Gradient& gradient : sums_.gradients()) {
    if (gradient.is_in_place != 0) add_total_step(gradient, 0, gradient.is_in_place);
  }
}

void TensorGradients::finish() const {
  for (const Gradient& gradient : sums_.gradients())
    add_total_step(gradient, gradient.copies, less(gradient.is_in_place, 1));
}

/// Writes the sum of the first `copies`, if `runs` is 1.
void TensorGradients::add_total_step(const Gradient& gradient, const Size& copies, const Size& runs) const {
  constexpr int threads = 128;
  const TensorAccess& output = context_.tensor(gradient.output);
  const Size parts = select(less(copies, 32), 1, 32);
  const auto source = platform_.make_source(platform_, context_);
  source->add_constant("rank", std::max(static_cast<int>(output.extents.size()), 1));
  source->add_sizes("total_extents", output.extents.empty() ? std::vector<Size>{1} : output.extents);
  source->add_sizes("total_strides", output.strides.empty() ? std::vector<Size>{0} : output.strides);
  source->add_size("total_elements", gradient.elements);
  source->add_size("copies", copies);
  source->add_size("parts", parts);
  source->add_memory("copy_memory", gradient.offset);
  source->add_writer("store_total", gradient.output);
  source->include_common("backward/total_tensor");
  context_.program.steps.push_back(source->finish(fmt::format("total_{}", gradient.tensor),
                                                  runs * ceil_div(gradient.elements * parts, threads), threads));
}

const TensorGradients::Gradient& TensorGradients::gradient_of(Expr load) const {
  return *std::ranges::find(sums_.gradients(), load->index, &Gradient::tensor);
}

std::string TensorGradients::spell_offset(Source& source, ExprPrinter& printer, Expr load) const {
  const Gradient& gradient = gradient_of(load);
  const TensorAccess& output = context_.tensor(gradient.output);
  std::string offset = "0";
  for (std::size_t axis = 0; axis < load->args.size(); ++axis) {
    const Size stride = select(gradient.is_in_place, output.strides[axis], gradient.dense_strides[axis]);
    const std::string extent = source.size(output.extents[axis]);
    offset += fmt::format(" + clamped({}, {}) * {}", printer.print(load->args[axis]), extent, source.size(stride));
  }
  return offset;
}

std::string TensorGradients::spell_sums(Source& source, Expr load) const {
  const Gradient& gradient = gradient_of(load);
  std::string copies = source.memory(gradient.offset);
  if (gradient.is_in_place == 0) return copies;
  const std::string is_in_place = source.size(gradient.is_in_place);
  return fmt::format("{} ? {} : {}", is_in_place, source.word(context_.tensor(gradient.output).address), copies);
}

void TensorGradients::add_terms(Source& source, const std::vector<Adjoint>& of_pairs,
                                const std::vector<Adjoint>& of_rows) const {
  const Hooks& hooks = context_.hooks;
  Graph& graph = *hooks.graph;
  std::vector<Expr> loads;
  std::vector<Expr> values;
  for (const auto* terms : {&of_pairs, &of_rows}) {
    for (const auto& [load, value] : *terms) {
      loads.push_back(substitute(load, d, k_idx));
      values.push_back(substitute(value, d, k_idx));
    }
  }
  source.add_constant("pair_terms", static_cast<int>(of_pairs.size()));
  source.add_constant("row_terms", static_cast<int>(of_rows.size()));
  source.add_flag("adds_in_order", is_ordered_);

  std::vector<Expr> lines;
  std::vector<Expr> differ;
  std::vector<Size> copy_strides;
  for (const Expr load : loads) {
    lines.push_back(graph.integer(static_cast<int>(lines_of(hooks, load))));
    differ.push_back(lines_differ(load, lines_of(hooks, load)));
    std::ranges::copy(gradient_of(load).copy_strides, std::back_inserter(copy_strides));
  }
  // No language has empty arrays, and the skeletons name these in any case.
  const bool is_idle = loads.empty();
  const Language& language = source.language();
  const Record sequence = sequence_record(hooks);
  source.add_hook("term_lines", {}, is_idle ? std::vector{graph.integer(0)} : lines);
  source.add_hook("term_lines_differ", {{&sequence}, {h, q_lo, q_hi, k_lo, k_hi}},
                  is_idle ? std::vector{graph.boolean(true)} : differ);
  source.add_hook("term_gradients", {{&sequence}, {h, q_idx, k_idx, s, grad}},
                  is_idle ? std::vector{graph.real(0)} : values);
  source.add_sizes("term_copy_strides", is_idle ? std::vector<Size>(strand_axes.size()) : copy_strides);
  source.add_array(
      language.size_type, "term_offsets", {{&sequence}, {h, q_idx, k_idx, s}}, values.size() + (is_idle ? 1 : 0),
      [&](ExprPrinter& printer, std::size_t i) { return is_idle ? "0" : spell_offset(source, printer, loads[i]); });
  source.add_array(
      source.memory_type(), "term_sums", {}, values.size() + (is_idle ? 1 : 0),
      [&](ExprPrinter&, std::size_t i) { return is_idle ? source.memory(0) : spell_sums(source, loads[i]); });
}

}  // namespace attnjit::gpu
