#include "generator/kernel/rowwise.h"

#include <algorithm>

#include "generator/cuda/families.h"
#include "generator/cuda/hooks.h"
#include "support/errors.h"

namespace attnjit::cuda {
namespace {

void add_size(Source& source, std::string_view name, const Size& value) {
  source.add_accessor(name, {Argument::Kind::size, 0, value});
}

void add_float_rows(Source& source, const std::string& name) {
  const Problem& problem = source.context().problem;
  add_rows(source, name, name, problem.has(name) ? float_format(problem.operand(name).dtype) : Format::f32);
}

Step finish_pooling(Source& source, const std::string& name, int threads) {
  const Problem& problem = source.context().problem;
  source.add_constant("head_dim", problem.geometry.head_dim);
  source.add(fmt::format("using OutFormat = {};\n", format_type(problem.out_format)));
  source.add_skeleton("pooling.cuh");
  source.add_skeleton(name + ".cuh");
  return source.finish(name, ceil_div(count_rows(problem) * problem.geometry.head_dim, threads), threads);
}

Step compressor_step(Source& source, int threads) {
  const Problem& problem = source.context().problem;
  source.add_constant("block", problem.geometry.block);
  source.add_flag("overlaps", problem.modes().overlap);
  add_size(source, "blocks_in_sequence", Size(Symbol::q_tokens) / problem.geometry.block);
  for (const char* name : {"x", "gate", "bias", "x_prev", "gate_prev", "bias_prev", "out"})
    add_float_rows(source, name);
  return finish_pooling(source, "compressor", threads);
}

/// Where a row of a merge starts in a tensor whose axes of rows begin at `first_axis`.
void add_row_offset(Source& source, const std::string& name, int first_axis) {
  const Problem& problem = source.context().problem;
  std::string lines;
  for (int axis = problem.has(name) ? problem.merge_rank - 2 : 0; axis-- > 0;) {
    const std::string extent = source.size(Size::extent(problem.index_of("lses"), axis + 1));
    const std::string stride = source.size(Size::stride(problem.index_of(name), first_axis + axis));
    lines += fmt::format("  offset += row % {0} * {1};\n  row /= {0};\n", extent, stride);
  }
  source.add(fmt::format(
      "DEVICE i64 {}_offset(const Arguments& arguments, i64 row) {{\n  i64 offset = 0;\n{}  return offset;\n}}\n", name,
      lines));
}

Step merge_step(Source& source, int threads) {
  const Problem& problem = source.context().problem;
  source.add_flag("has_lse", problem.has("lse"));
  add_size(source, "part_count", Symbol::list);
  for (const std::string name : {"outs", "lses", "out", "lse"}) {
    const bool has_parts = name.ends_with('s');
    add_float_rows(source, name);
    add_row_offset(source, name, has_parts ? 1 : 0);
    if (has_parts) add_size(source, name + "_part_stride", Size::stride(problem.index_of(name), 0));
  }
  return finish_pooling(source, "merge_parts", threads);
}

/// `head` is all that stands before the function's parameters.
void add_function(Source& source, std::string_view head, std::string_view parameters,
                  const std::function<std::string(ExprPrinter&)>& result) {
  ExprPrinter printer = source.printer();
  const std::string value = result(printer);
  source.add(fmt::format("{}(const Arguments& arguments{}) {{\n{}  return {};\n}}\n", head, parameters, printer.lines(),
                         value));
}

void add_hook(Source& source, std::string_view head, std::string_view parameters, Expr hook) {
  add_function(source, head, parameters, [&](ExprPrinter& printer) { return printer.print(hook); });
}

/// An absent cache has no elements.
void add_cache(Source& source, std::string_view type, const std::string& name, Format format, int dim, Expr scale) {
  constexpr std::string_view place = ", int k_idx, int h, int d";
  const Problem& problem = source.context().problem;
  const ComputedScale* computed = problem.computed_scale(name);
  const Format scale_format = computed != nullptr ? float_format(problem.operand(scale->index).dtype) : Format::f32;
  add_rows(source, name, name, format);
  add_rows(source, name + "_new", name + "_new", problem.dtype);
  source.add(fmt::format(R"(
struct {0} {{
using Format = {1};
using ScaleFormat = {2};
static constexpr int dim = {3};
static constexpr bool is_key = {4};
static constexpr int scale_group = {5};  // Zero unless scales are computed.
static constexpr int scale_heads = {6};
static constexpr float largest_value = {7};
static constexpr float least_scale = {8:a}f;
static DEVICE auto rows(const Arguments& arguments) {{ return {9}_rows(arguments); }}
static DEVICE auto new_rows(const Arguments& arguments) {{ return {9}_new_rows(arguments); }}
)",
                         type, format_type(format), format_type(scale_format), problem.has(name) ? dim : 0, name == "k",
                         computed != nullptr ? problem.group_of(*computed) : 0,
                         computed == nullptr || computed->per_head() ? 1 : problem.geometry.kv_heads,
                         computed != nullptr ? largest_value(format) : 1, least_normal(scale_format), name));
  add_hook(source, "static DEVICE float scale", place, scale);
  add_function(source, "static DEVICE ScaleFormat::Stored* scale_entry", place, [&](ExprPrinter& printer) {
    if (computed == nullptr) return std::string("nullptr");
    std::string entry =
        fmt::format("static_cast<ScaleFormat::Stored*>({})", source.word({Argument::Kind::tensor, scale->index}));
    for (int axis = 0; const Expr index : scale->args) {
      const std::string stride = source.size(Size::stride(scale->index, axis++));
      entry += fmt::format(" + {} * {}", printer.print(index), stride);
    }
    return entry;
  });
  source.add("};\n\n");
}

Step append_step(Source& source, int threads) {
  const Problem& problem = source.context().problem;
  const Hooks& hooks = source.context().hooks;
  const Geometry& geometry = problem.geometry;
  const Rope rope = problem.modes().rope;
  const int warp_heads = std::ranges::all_of(problem.scales, &ComputedScale::per_head) ? 1 : geometry.kv_heads;
  source.add_constant("kv_heads", geometry.kv_heads);
  source.add_constant("warp_heads", warp_heads);
  source.add_constant("widest_row", std::max({geometry.head_dim, geometry.value_dim, geometry.pe_dim}));
  source.add_constant("rope_pairs", rope == Rope::none ? 0 : geometry.rope_dim / 2);
  source.add_flag("rope_is_interleaved", rope == Rope::interleaved);
  source.add_flag("has_k_norm", bool(hooks.k_norm));
  add_hook(source, "DEVICE int key_outer", ", int k_idx", hooks.key_outer);
  add_hook(source, "DEVICE int key_token", ", int k_idx", hooks.key_token);
  add_hook(source, "DEVICE bool key_mapped", ", int k_idx", hooks.key_mapped);
  add_hook(source, "DEVICE float rope_pos", ", int k_idx", hooks.rope_pos);
  // The skeleton names every hook, but an idle one may read tensors that were not passed.
  const Expr one = hooks.graph->real(1);
  add_hook(source, "DEVICE float rope_freq", ", int d", rope == Rope::none ? one : hooks.rope_freq);
  add_hook(source, "DEVICE float k_norm", ", int d", hooks.k_norm ? hooks.k_norm : one);
  add_hook(source, "DEVICE float norm_eps", "", hooks.k_norm ? hooks.norm_eps : one);
  add_cache(source, "Keys", "k", problem.k_format, geometry.head_dim, hooks.k_scale);
  add_cache(source, "Values", "v", problem.v_format, geometry.value_dim, hooks.v_scale);
  add_cache(source, "Rotary", "k_pe", problem.dtype, geometry.pe_dim, one);
  source.add_skeleton("quantise.cuh");
  source.add_skeleton("append.cuh");
  return source.finish("append", ceil_div(count_rows(problem) * (geometry.kv_heads / warp_heads), threads / 32),
                       threads);
}

class RowwiseFamily final : public Family {
 public:
  std::string_view name() const override { return "rowwise"; }

  std::string objection(const Request& request) const override { return rowwise_objection(request.problem); }

  /// Four warps of `append` need at most 32 KiB of shared memory, which every device has.
  std::vector<Knob> knobs(const Request& /*request*/) const override { return {{"warps", {4, 2}, 4}}; }

  std::string objection(const Request& /*request*/, const Config& /*config*/) const override { return {}; }

  double cost(const Request& /*request*/, const Config& config) const override { return 1 + 0.1 / config["warps"]; }

  TileExtents tile(const Request& /*request*/, const Config& /*config*/) const override { return {}; }

  Program build(const Request& request, const Config& config) const override {
    static const std::map<Kind, Step (*)(Source&, int)> by_kind = {
        {Kind::append, append_step}, {Kind::compressor, compressor_step}, {Kind::merge, merge_step}};
    Context context(request, {});
    Source source(context);
    add_size(source, "row_count", count_rows(request.problem));
    context.program.steps.push_back(by_kind.at(request.problem.modes().kind)(source, 32 * config["warps"]));
    return std::move(context.program);
  }
};

}  // namespace

const Family& rowwise_family() {
  static const RowwiseFamily family;
  return family;
}

}  // namespace attnjit::cuda
