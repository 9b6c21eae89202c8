#include "generator/kernel/rowwise.h"

#include "generator/webgpu/append.h"
#include "generator/webgpu/families.h"
#include "generator/webgpu/hooks.h"
#include "generator/webgpu/target.h"
#include "support/arithmetic.h"
#include "support/errors.h"

namespace attnjit::webgpu {
namespace {

void add_float_rows(Source& source, const std::string& name) {
  const Problem& problem = source.context().problem;
  add_rows(source, name, float_format(problem.operand(name).dtype), problem.geometry.head_dim);
}

void add_compressor(Source& source) {
  const Problem& problem = source.context().problem;
  source.add_constant("block", problem.geometry.block);
  source.add_flag("overlaps", problem.modes().overlap);
  source.add_accessor("blocks_in_sequence", Size(Symbol::q_tokens) / problem.geometry.block);
  for (const char* name : {"x", "gate", "bias", "x_prev", "gate_prev", "bias_prev", "out"}) {
    if (problem.has(name)) add_float_rows(source, name);
  }
  source.add_skeleton("compressor.wgsl");
}

/// `NAME_offset(row)`: where a row of a merge starts, in a tensor whose axes of rows begin at `first_axis`.
void add_merged_offset(Source& source, const std::string& name, int first_axis) {
  const Problem& problem = source.context().problem;
  std::string lines;
  for (int axis = problem.merge_rank - 2; axis-- > 0;) {
    const std::string extent = source.size(Size::extent(problem.index_of("lses"), axis + 1));
    const std::string stride = source.size(Size::stride(problem.index_of(name), first_axis + axis));
    lines += fmt::format("  offset += remainder(rest, {0}) * {1};\n  rest = quotient(rest, {0});\n", extent, stride);
  }
  source.add(
      fmt::format("\nfn {}_offset(row: i32) -> i32 {{\n  var rest = row;\n  var offset = 0;\n{}  return offset;\n}}\n",
                  name, lines));
}

void add_merge(Source& source) {
  const Problem& problem = source.context().problem;
  const bool has_lse = problem.has("lse");
  source.add_flag("has_lse", has_lse);
  source.add_accessor("part_count", Symbol::list);
  for (const std::string name : {"outs", "lses"}) {
    source.add_accessor(name + "_part_stride", Size::stride(problem.index_of(name), 0));
    add_merged_offset(source, name, 1);
  }
  add_float_rows(source, "outs");
  source.reader(problem.index_of("lses"));
  add_float_rows(source, "out");
  add_merged_offset(source, "out", 0);
  if (has_lse) add_merged_offset(source, "lse", 0);
  source.add_skeleton("merge_parts.wgsl", has_lse ? source.bind(problem.index_of("lse")) : Variables());
}

Step pooling_step(const Context& context, int threads) {
  const Problem& problem = context.problem;
  const bool merges = problem.modes().kind == Kind::merge;
  Source source(context);
  source.add_constant("head_dim", problem.geometry.head_dim);
  source.add_accessor("row_count", count_rows(problem));
  (merges ? add_merge : add_compressor)(source);
  source.add_skeleton("pooling.wgsl");
  const Size chunks = count_rows(problem) * ceil_div(problem.geometry.head_dim, chunk_size);
  return source.finish(merges ? "merge_parts" : "compressor", ceil_div(chunks, threads), threads);
}

class RowwiseFamily final : public Family {
 public:
  std::string_view name() const override { return "rowwise"; }

  std::string objection(const Request& request) const override { return rowwise_objection(request.problem); }

  std::vector<Knob> knobs(const Request& /*request*/) const override {
    return {{"threads", {64, 32, 128}, guaranteed_threads}};
  }

  std::string objection(const Request& /*request*/, const Config& /*config*/) const override { return {}; }

  double cost(const Request& /*request*/, const Config& /*config*/) const override { return 1; }

  TileExtents tile(const Request& /*request*/, const Config& /*config*/) const override { return {}; }

  Program build(const Request& request, const Config& config) const override {
    Context context(request, {});
    context.program.reserve(1);  // Every shader binds the workspace.
    if (request.problem.modes().kind == Kind::append) {
      add_append_steps(context, config["threads"]);
    } else {
      context.program.steps.push_back(pooling_step(context, config["threads"]));
    }
    return std::move(context.program);
  }
};

}  // namespace

const Family& rowwise_family() {
  static const RowwiseFamily family;
  return family;
}

}  // namespace attnjit::webgpu
