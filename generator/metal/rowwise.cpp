#include "generator/kernel/rowwise.h"

#include <algorithm>

#include "generator/cxx/hooks.h"
#include "generator/metal/families.h"
#include "generator/metal/language.h"
#include "support/errors.h"

namespace attnjit::metal {
namespace {

using cxx::add_rows;
using cxx::format_type;
using cxx::Source;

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
  source.add_skeleton("pooling");
  source.add_skeleton(name);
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
  std::string lines = "  i64 offset = 0;\n";
  for (int axis = problem.has(name) ? problem.merge_rank - 2 : 0; axis-- > 0;) {
    const std::string extent = source.size(Size::extent(problem.index_of("lses"), axis + 1));
    const std::string stride = source.size(Size::stride(problem.index_of(name), first_axis + axis));
    lines += fmt::format("  offset += row % {0} * {1};\n  row /= {0};\n", extent, stride);
  }
  source.add_function("i64", name + "_offset", "i64 row", "offset", lines);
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

constexpr std::string_view cache_place = "int k_idx, int h, int d";

/// The address of what `scale` loads, or null where it is not computed.
void add_scale_entry(Source& source, Expr scale, bool is_computed) {
  constexpr std::string_view type = "device ScaleFormat::Stored*";
  ExprPrinter printer = source.printer();
  std::string entry = "nullptr";
  if (is_computed) {
    entry = fmt::format("reinterpret_cast<{}>({})", type, source.word({Argument::Kind::tensor, scale->index}));
    for (int axis = 0; const Expr index : scale->args) {
      const std::string stride = source.size(Size::stride(scale->index, axis++));
      entry += fmt::format(" + {} * {}", printer.print(index), stride);
    }
  }
  source.add_function(type, "scale_entry", cache_place, entry, printer.lines());
}

/// An absent cache has no elements.
void add_cache(Source& source, std::string_view type, const std::string& name, Format format, int dim, Expr scale) {
  const Problem& problem = source.context().problem;
  const ComputedScale* computed = problem.computed_scale(name);
  const Format scale_format = computed != nullptr ? float_format(problem.operand(scale->index).dtype) : Format::f32;
  add_rows(source, name, name, format);
  add_rows(source, name + "_new", name + "_new", problem.dtype);
  source.add(fmt::format(R"(
struct {0} {{
using Format = {1};
using ScaleFormat = {2};
static constant constexpr int dim = {3};
static constant constexpr bool is_key = {4};
static constant constexpr int scale_group = {5};  // Zero unless scales are computed.
static constant constexpr int scale_heads = {6};
static constant constexpr float largest_value = {7:.9e}f;
static constant constexpr float least_scale = {8:.9e}f;
static INLINED auto rows(constant Arguments& arguments) {{ return {9}_rows(arguments); }}
static INLINED auto new_rows(constant Arguments& arguments) {{ return {9}_new_rows(arguments); }}
)",
                         type, format_type(format), format_type(scale_format), problem.has(name) ? dim : 0, name == "k",
                         computed != nullptr ? problem.group_of(*computed) : 0,
                         computed == nullptr || computed->per_head() ? 1 : problem.geometry.kv_heads,
                         computed != nullptr ? largest_value(format) : 1, least_normal(scale_format), name));
  source.add("static ");
  source.add_hook("scale", cache_place, scale);
  source.add("static ");
  add_scale_entry(source, scale, computed != nullptr);
  source.add("};\n\n");
}

int widest_row(const Geometry& geometry) { return std::max({geometry.head_dim, geometry.value_dim, geometry.pe_dim}); }

Step append_step(Source& source, int threads) {
  const Problem& problem = source.context().problem;
  const Hooks& hooks = source.context().hooks;
  const Geometry& geometry = problem.geometry;
  const Rope rope = problem.modes().rope;
  const int simd_heads = std::ranges::all_of(problem.scales, &ComputedScale::per_head) ? 1 : geometry.kv_heads;
  source.add_constant("kv_heads", geometry.kv_heads);
  source.add_constant("simd_heads", simd_heads);
  source.add_constant("widest_row", widest_row(geometry));
  source.add_constant("rope_pairs", rope == Rope::none ? 0 : geometry.rope_dim / 2);
  source.add_flag("rope_is_interleaved", rope == Rope::interleaved);
  source.add_flag("has_k_norm", bool(hooks.k_norm));
  source.add_hook("key_outer", "int k_idx", hooks.key_outer);
  source.add_hook("key_token", "int k_idx", hooks.key_token);
  source.add_hook("key_mapped", "int k_idx", hooks.key_mapped);
  source.add_hook("rope_pos", "int k_idx", hooks.rope_pos);
  // The skeleton names every hook, but an idle one may read tensors that were not passed.
  const Expr one = hooks.graph->real(1);
  source.add_hook("rope_freq", "int d", rope == Rope::none ? one : hooks.rope_freq);
  source.add_hook("k_norm", "int d", hooks.k_norm ? hooks.k_norm : one);
  source.add_hook("norm_eps", "", hooks.k_norm ? hooks.norm_eps : one);
  add_cache(source, "Keys", "k", problem.k_format, geometry.head_dim, hooks.k_scale);
  add_cache(source, "Values", "v", problem.v_format, geometry.value_dim, hooks.v_scale);
  add_cache(source, "Rotary", "k_pe", problem.dtype, geometry.pe_dim, one);
  source.add_skeleton("quantise");
  source.add_skeleton("append");
  return source.finish("append", ceil_div(count_rows(problem) * (geometry.kv_heads / simd_heads), threads / 32),
                       threads);
}

class RowwiseFamily final : public Family {
 public:
  std::string_view name() const override { return "rowwise"; }

  std::string objection(const Request& request) const override { return rowwise_objection(request.problem); }

  std::vector<Knob> knobs(const Request&) const override { return {{"simds", {4, 2}, 8}}; }

  std::string objection(const Request& request, const Config& config) const override {
    if (request.problem.modes().kind != Kind::append) return {};
    return shared_memory_objection(request.target, 8 * config["simds"] * widest_row(request.problem.geometry));
  }

  double cost(const Request&, const Config& config) const override { return 1 + 0.1 / config["simds"]; }

  TileExtents tile(const Request&, const Config&) const override { return {}; }

  Program build(const Request& request, const Config& config) const override {
    const Kind kind = request.problem.modes().kind;
    const auto make_step = kind == Kind::append ? append_step : kind == Kind::compressor ? compressor_step : merge_step;
    Context context(request, {});
    Source source(language(), context);
    add_size(source, "row_count", count_rows(request.problem));
    context.program.steps.push_back(make_step(source, 32 * config["simds"]));
    return std::move(context.program);
  }
};

}  // namespace

const Family& rowwise_family() {
  static const RowwiseFamily family;
  return family;
}

}  // namespace attnjit::metal
