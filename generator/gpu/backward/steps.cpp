#include "generator/gpu/backward/steps.h"

#include <algorithm>

#include "generator/expr/operators.h"
#include "generator/gpu/hooks.h"

namespace attnjit::gpu {
namespace {

constexpr int helper_threads = 128;
constexpr int least_grain = 16;

std::string letter_of(Side side) { return side == Side::keys ? "k" : "q"; }

/// Where a sequence's packed rows start, in grains: the number of its first tile, as `Tiling` counts them.
Expr first_grain(const Context& context, Side side, int grain) {
  const Hooks& hooks = context.hooks;
  const Expr b = hooks.graph->variable(Var::b);
  if (side_tiling(context.problem, side, grain).is_ragged)
    return (side == Side::keys ? hooks.kv_span_begin : hooks.span_begin) / grain + b;
  return b * (((side == Side::keys ? hooks.kv_span_end : hooks.span_end) - 1) / grain + 1);
}

std::string step_name(const Sweep& sweep) {
  if (sweep.side == Side::keys) return sweep.sums_products ? "key_gradients" : "value_gradients";
  return sweep.differentiates() ? "query_gradients" : "out_scale_gradients";
}

}  // namespace

BackwardSteps::BackwardSteps(const Platform& platform, Context& context, const Packing& packing,
                             const std::vector<Sweep>& sweeps, int query_tile)
    : platform_(platform),
      context_(context),
      packing_(packing),
      grain_(least_grain),
      gradients_(context.problem, context.hooks),
      tensors_(platform, context, gradients_.hooks, query_tile) {
  const Problem& problem = context.problem;
  if (!gradients_.hooks.of_sink.empty()) grain_ = std::max(grain_, query_tile);
  for (const Sweep& sweep : sweeps) grain_ = std::max({grain_, sweep.owned_tile, sweep.walked_tile});
  // dK and dV meet where V is K, and the KV heads meet where they share `k_pe`.
  const bool joins_values = problem.modes().value_is_key && problem.has("grad_k");
  memories_ = {reserve(Side::queries, std::ranges::any_of(sweeps, &Sweep::adds_queries) ? packing.depth_slabs : 0),
               reserve(Side::keys, joins_values               ? packing.slabs()
                                   : problem.has("grad_k_pe") ? packing.depth_slabs
                                                              : 0)};
  statistics_ = context.program.reserve(memory(Side::queries).places * problem.geometry.heads * 8);
  add_pack_step(Side::queries);
  if (!sweeps.empty()) add_pack_step(Side::keys);
}

BackwardSteps::Memory BackwardSteps::reserve(Side side, int sum_slabs) {
  const Tiling tiling = side_tiling(context_.problem, side, grain_);
  const Size rows = tiling.row_tiles() * grain_;
  const Size sum_bytes = rows * stored_bytes(Format::f32, sum_slabs * packing_.slab_columns);
  Program& program = context_.program;
  Memory reserved{tiling.token_tiles * grain_, program.reserve(rows * packing_.row_bytes()), sum_slabs,
                  program.reserve(sum_bytes)};
  // The sums of a key have one writer, but every tile of keys adds to those of a query.
  if (side == Side::queries && sum_slabs > 0)
    program.steps.push_back(fill_step({.offset = reserved.sums, .bytes = sum_bytes}));
  return reserved;
}

std::unique_ptr<Source> BackwardSteps::begin_step(const Items& items) const {
  const Problem& problem = context_.problem;
  auto source = platform_.make_source(platform_, context_);
  items.add_names(*source);
  source->add_format("packed", packing_.format);
  source->add_constant("group", problem.geometry.group());
  source->add_constant("head_dim", problem.geometry.head_dim);
  source->add_constant("pe_dim", problem.geometry.pe_dim);
  source->add_constant("value_dim", packing_.value_dim);
  source->add_constant("rotary_column", packing_.rotary_column);
  source->add_constant("slab_columns", packing_.slab_columns);
  source->add_constant("depth_slabs", packing_.depth_slabs);
  source->add_constant("value_slabs", packing_.value_slabs);
  source->add_constant("packed_slabs", packing_.slabs());
  source->add_constant("grain", grain_);
  source->add_flag("swizzles", packing_.swizzles);
  source->add_flag("uses_softmax", problem.modes().normalize == Normalize::softmax);
  // Only tensor cores are so fast that a select for each pair would show.
  source->add_flag("is_plain", packing_.swizzles && gradients_.logit.factor && gradients_.logit.core.is(Var::s));
  source->add_memory("statistics_memory", statistics_);
  const Record sequence = sequence_record(context_.hooks);
  for (const Side side : {items.side, opposite(items.side)}) {
    const std::string role = side == items.side ? "owned" : "walked";
    source->add_hook(role + "_grain", {{&sequence}}, first_grain(context_, side, grain_));
    source->add_size(role + "_places", memory(side).places);
    source->add_memory(role + "_memory", memory(side).rows);
    source->add_memory(role + "_sum_memory", memory(side).sums);
    source->add_constant(role + "_sum_slabs", memory(side).sum_slabs);
  }
  return source;
}

void BackwardSteps::add_outputs(Source& source, Side side, bool has_products, bool has_values) const {
  const Problem& problem = context_.problem;
  const auto add = [&](const std::string& role, const std::string& tensor, bool is_written) {
    const bool is_wanted = is_written && problem.has(gradient_name(tensor));
    source.add_flag("has_" + role, is_wanted);
    source.add_rows(role, is_wanted ? problem.index_of(gradient_name(tensor)) : -1);
  };
  add("grad_head", letter_of(side), has_products);
  add("grad_rotary", letter_of(side) + "_pe", has_products);
  add("grad_value", "v", has_values && side == Side::keys);
  source.add_hook("grad_factor", {}, context_.hooks.graph->real(gradients_.factor));
}

void BackwardSteps::add_pack_step(Side side) {
  const Problem& problem = context_.problem;
  const Hooks& hooks = context_.hooks;
  const bool are_keys = side == Side::keys;
  const Items items(problem, side, grain_);
  const auto source = begin_step(items);
  source->add_rows("head", problem.index_of(letter_of(side)));
  source->add_rows("rotary", problem.index_of(letter_of(side) + "_pe"));
  source->add_rows("value", problem.index_of(!are_keys ? "grad_out" : problem.has("v") ? "v" : "k"));
  for (const std::string name : {"out", "lse", "grad_lse"}) {
    const bool is_read = !are_keys && problem.has("lse") && problem.has(name);
    source->add_flag("has_" + name, is_read);
    source->add_rows(name, is_read ? problem.index_of(name) : -1);
  }
  const Record sequence = sequence_record(hooks);
  source->add_hook("out_scale", {{&sequence}, {Var::h, Var::q_idx, Var::d}},
                   are_keys ? hooks.graph->real(1) : hooks.out_scale);
  source->include_common("backward/pack");
  context_.program.steps.push_back(items.finish(*source, are_keys ? "pack_keys" : "pack_queries", helper_threads));
}

void BackwardSteps::add_sweep(const Sweep& sweep, const SweepBlock& block,
                              const std::function<void(Source&)>& add_kernel) {
  const Problem& problem = context_.problem;
  const GradientHooks& hooks = gradients_.hooks;
  const Items items = sweep.strips() > 0 ? tensors_.items() : Items(problem, sweep.side, sweep.owned_tile);
  const auto source = begin_step(items);
  add_pair_hooks(*source, sweep.side, gradients_);
  source->add_constant("walked_tile", sweep.walked_tile);
  source->add_constant("strips", sweep.strips());
  source->add_constant("team_threads", block.threads - block.producer_threads);
  source->add_flag("differentiates", sweep.differentiates());
  source->add_flag("sums_products", sweep.sums_products);
  source->add_flag("sums_values", sweep.sums_values);
  tensors_.add_terms(*source, sweep.scatters_score ? hooks.of_score : std::vector<Adjoint>(),
                     sweep.scatters_out_scale() ? hooks.of_out_scale : std::vector<Adjoint>());
  source->add_rows("grad_out", sweep.scatters_out_scale() ? problem.index_of("grad_out") : -1);
  const int sum_slabs = memory(sweep.side).sum_slabs;
  const bool keeps_values = sum_slabs == packing_.slabs();
  source->add_flag("keeps_products", sweep.sums_products && sum_slabs > 0);
  source->add_flag("keeps_values", sweep.sums_values && keeps_values);
  add_outputs(*source, sweep.side, sweep.sums_products && sum_slabs == 0, sweep.sums_values);
  add_kernel(*source);
  context_.program.steps.push_back(items.finish(*source, step_name(sweep), block.threads, block.shared_bytes));
}

void BackwardSteps::add_sink_step() {
  const auto source = begin_step(tensors_.items());
  source->add_constant("walked_tile", 1);
  source->add_constant("strips", 1);
  source->add_constant("team_threads", helper_threads);
  tensors_.add_terms(*source, {}, gradients_.hooks.of_sink);
  const Record sequence = sequence_record(context_.hooks);
  source->add_hook("sink", {{&sequence}, {Var::h, Var::q_idx}}, context_.hooks.sink);
  source->add_rows("lse");
  source->include_common("backward/sinks");
  context_.program.steps.push_back(tensors_.items().finish(*source, "sink_gradients", helper_threads));
}

void BackwardSteps::add_total_step(Side side) {
  const Problem& problem = context_.problem;
  const Items items(problem, side, least_grain);
  const auto source = begin_step(items);
  add_outputs(*source, side, true, false);
  const std::string rotary = letter_of(side) + "_pe";
  source->add_flag("joins_values", memory(side).sum_slabs == packing_.slabs());
  source->add_constant("owned_heads", items.tiling.head_tiles);
  source->add_size("rotary_heads", problem.has(rotary) ? Size::extent(problem.index_of(rotary),
                                                                      problem.operand(rotary).axis_of(Axis::Role::head))
                                                       : Size(1));
  source->include_common("backward/total_rows");
  context_.program.steps.push_back(
      items.finish(*source, side == Side::keys ? "total_keys" : "total_queries", helper_threads));
}

Program BackwardSteps::finish() {
  if (!gradients_.hooks.of_sink.empty()) add_sink_step();
  for (const Side side : {Side::queries, Side::keys}) {
    if (memory(side).sum_slabs > 0) add_total_step(side);
  }
  tensors_.finish();
  context_.program.workspace_bytes = max(context_.program.workspace_bytes, platform_.least_workspace_bytes);
  return std::move(context_.program);
}

}  // namespace attnjit::gpu
