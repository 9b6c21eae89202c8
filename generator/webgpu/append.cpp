#include "generator/webgpu/append.h"

#include <algorithm>

#include "generator/kernel/rowwise.h"
#include "generator/language/settings.h"
#include "generator/webgpu/hooks.h"
#include "generator/webgpu/staging.h"
#include "generator/webgpu/target.h"
#include "support/elements.h"
#include "support/errors.h"

namespace attnjit::webgpu {
namespace {

struct Cache {
  std::string name;
  Format format;
  int dim;
  Expr scale;
};

const TensorAccess& access_of(const Source& source, int tensor) {
  return source.context().tensors[static_cast<std::size_t>(tensor)];
}

/// `store_NAME_bits`. Returns the variables that describe the tensor.
Variables add_bit_store(Source& source, int tensor) {
  Variables variables = source.bind(tensor, "atomic<u32>");
  variables["width"] = std::to_string(8 * size_of(access_of(source, tensor).dtype));
  source.add_skeleton("store_bits.wgsl", variables);
  return variables;
}

void add_computed_scale(Source& source, const Cache& cache) {
  const int tensor = cache.scale->index;
  const Format format = float_format(access_of(source, tensor).dtype);
  source.define("scale_name", add_bit_store(source, tensor).at("name"));
  source.define("scale_format", std::string(name_of(format)));
  source.define("largest_value", fmt::format("{:a}f", largest_value(cache.format)));
  source.define("least_scale", fmt::format("{:a}f", least_normal(format)));
  ExprPrinter printer = source.printer();
  std::string offset;
  for (std::size_t axis = 0; axis < cache.scale->args.size(); ++axis) {
    const std::string stride = source.size(access_of(source, tensor).strides[axis]);
    offset += fmt::format("{}{} * {}", axis == 0 ? "" : " + ", Source::print(printer, cache.scale->args[axis]), stride);
  }
  source.add(fmt::format("\nfn scale_offset(h: i32, k_idx: i32, d: i32) -> i32 {{\n{}  return {};\n}}\n",
                         printer.lines(), offset));
}

void add_norm_and_rope(Source& source, bool is_key) {
  const Problem& problem = source.context().problem;
  const Hooks& hooks = source.context().hooks;
  const bool normalises = is_key && hooks.k_norm;
  const bool turns = is_key && problem.modes().rope != Rope::none;
  source.add_flag("has_norm", normalises);
  source.add_constant("rope_pairs", turns ? problem.geometry.rope_dim / 2 : 0);
  source.add_flag("rope_is_interleaved", problem.modes().rope == Rope::interleaved);
  if (normalises) {
    add_function(source, "k_norm(d: i32)", hooks.k_norm);
    add_function(source, "norm_eps()", hooks.norm_eps);
  }
  if (turns) {
    add_function(source, "rope_pos(k_idx: i32)", hooks.rope_pos);
    add_rope_frequencies(source);
  }
}

/// The rows that are read and those that are written. Returns the variables that append.wgsl has for them.
Variables add_tensors(Source& source, const Cache& cache) {
  const Problem& problem = source.context().problem;
  const int stored = problem.index_of(cache.name);
  const int fresh = problem.index_of(cache.name + "_new");
  for (const int tensor : {stored, fresh})
    add_row_offset(source, problem.operand(tensor).name, problem.operand(tensor), access_of(source, tensor));
  source.reader(fresh);
  const bool aligned = problem.operand(stored).stride_class == StrideClass::aligned;
  Variables variables = add_bit_store(source, stored);
  variables.insert({{"step", source.size(access_of(source, stored).strides.back())},
                    {"new_step", source.size(access_of(source, fresh).strides.back())},
                    {"format", std::string(name_of(cache.format))},
                    {"payload", std::to_string(block_bytes(cache.format) - 2)},
                    {"is_blocks", fmt::to_string(is_block_format(cache.format))},
                    {"has_whole_words", fmt::to_string(aligned && stored_bytes(cache.format, cache.dim) % 4 == 0)}});
  return variables;
}

Step append_step(const Context& context, const Cache& cache, int threads) {
  const Problem& problem = context.problem;
  const int kv_heads = problem.geometry.kv_heads;
  const ComputedScale* computed = problem.computed_scale(cache.name);
  const int item_heads = computed == nullptr || computed->per_head() ? 1 : kv_heads;
  Source source(context);
  source.add_constant("kv_heads", kv_heads);
  source.add_constant("item_heads", item_heads);
  source.add_constant("dim", cache.dim);
  source.add_constant("stored_dim", stored_extent(cache.format, cache.dim));
  source.add_constant("scale_group", computed != nullptr ? problem.group_of(*computed) : 0);
  source.add_flag("is_scaled", !cache.scale.is(1));
  add_function(source, "key_outer(k_idx: i32)", context.hooks.key_outer);
  add_function(source, "key_token(k_idx: i32)", context.hooks.key_token);
  add_function(source, "key_mapped(k_idx: i32)", context.hooks.key_mapped);
  if (computed != nullptr) {
    add_computed_scale(source, cache);
  } else {
    add_function(source, "scale(h: i32, k_idx: i32, d: i32)", cache.scale);
  }
  add_norm_and_rope(source, cache.name == "k");
  source.add_skeleton("quantise.wgsl");
  source.add_skeleton("append.wgsl", add_tensors(source, cache));
  const int most_shared_bytes = 4 * (2 * cache.dim + threads) + 32;
  return source.finish("append_" + cache.name, count_rows(problem) * (kv_heads / item_heads), threads,
                       most_shared_bytes);
}

}  // namespace

void add_append_steps(Context& context, int threads) {
  const Problem& problem = context.problem;
  const Geometry& geometry = problem.geometry;
  std::vector<Cache> caches = {{"k", problem.k_format, geometry.head_dim, context.hooks.k_scale}};
  if (problem.has("v")) caches.push_back({"v", problem.v_format, geometry.value_dim, context.hooks.v_scale});
  if (problem.has("k_pe")) caches.push_back({"k_pe", problem.dtype, geometry.pe_dim, context.hooks.graph->real(1)});
  // Besides its cache, the new rows and the workspace, a step may bind any tensor that has no rows.
  const auto others =
      std::ranges::count_if(problem.operands, [](const Operand& each) { return each.present && !each.has_rows(); });
  gather_smallest(context, 3 + static_cast<int>(others) - guaranteed_buffers);
  for (const Cache& cache : caches) context.program.steps.push_back(append_step(context, cache, threads));
}

}  // namespace attnjit::webgpu
