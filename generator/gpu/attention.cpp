#include "generator/gpu/attention.h"

#include <algorithm>

#include "generator/gpu/hooks.h"
#include "generator/gpu/summaries.h"
#include "generator/gpu/weights.h"
#include "generator/kernel/order_knobs.h"
#include "support/arithmetic.h"

namespace attnjit::gpu {
namespace {

constexpr int schedule_fields = 5;

/// How many head tiles should run together, for one sequence's keys and values to stay in the L2 cache.
Size section_head_tiles(const Problem& problem, const Tiling& tiling, std::int64_t resident_bytes) {
  if (resident_bytes == 0) return tiling.head_tiles;
  const Geometry& geometry = problem.geometry;
  const Layout layout = problem.modes().kv_layout;
  const bool is_shared = layout == Layout::ragged || (layout == Layout::paged && problem.flat_page_table);
  const Size keys = max(is_shared ? key_capacity(problem) / Symbol::batch : key_capacity(problem), 1);
  const Size kv_heads = Size(resident_bytes / 2 / (geometry.head_dim + geometry.value_dim)) / keys;
  return min(max(kv_heads, 1), geometry.kv_heads) * (tiling.head_tiles / geometry.kv_heads);
}

}  // namespace

AttentionSteps::AttentionSteps(const Platform& platform, const Request& request, const Config& config,
                               const AttentionShape& shape)
    : platform_(platform),
      shape_(shape),
      context_(request, {shape.rows.heads, shape.rows.tokens, shape.tile_keys, token_order(request, config)}),
      tiling_(request.problem, shape.rows, token_order(request, config)),
      split_(request, config, tiling_, shape.tile_keys),
      is_indexer_(request.problem.modes().kind == Kind::indexer) {
  const Geometry& geometry = request.problem.geometry;
  Program& program = context_.program;
  state_words_ =
      2 + static_cast<int>(is_indexer_ ? 2 * geometry.top_k : round_up(geometry.value_dim, platform.chunk_size));
  partials_ = program.reserve(split_.slots * (is_indexer_ ? 1 : shape.rows.rows()) * state_words_ * 4);
  schedule_ = program.reserve(split_.enabled ? (tiling_.token_tiles + 1) * schedule_fields * 4 : 0);
  counter_ = program.reserve(shape.draws_items ? sizeof(std::uint64_t) : 0);
  block_memory_ = program.reserve(shape.most_blocks * shape.block_memory_bytes);
}

std::unique_ptr<Source> AttentionSteps::begin_step(const Size& is_scheduled) const {
  auto source = platform_.make_source(platform_, context_);
  add_hooks(*source);
  source->add_constant("tile_tokens", shape_.rows.tokens);
  source->add_constant("tile_heads", shape_.rows.heads);
  source->add_constant("tile_keys", shape_.tile_keys);
  source->add_constant("schedule_fields", schedule_fields);
  add_tiling(*source, tiling_, context_.hooks.span_begin);
  source->add_size("least_span", Symbol::least_span);
  source->add_size("most_span", Symbol::most_span);
  source->add_flag("is_batch_invariant", context_.batch_invariant);
  source->add_size("token_tiles", tiling_.token_tiles);
  source->add_size("section_head_tiles", section_head_tiles(context_.problem, tiling_, platform_.resident_bytes));
  source->add_size("is_scheduled", is_scheduled);
  source->add_constant("fixed_split_tiles", static_cast<int>(ceil_div(split_.fixed_keys, shape_.tile_keys)));
  source->add_size("step_tiles", split_.step_tiles);
  source->add_memory("schedule_memory", schedule_);
  source->add_memory("counter_memory", counter_);
  return source;
}

Size AttentionSteps::add_outputs(Source& source, const Size& work_items) const {
  const Problem& problem = context_.problem;
  source.add_constant("state_words", state_words_);
  source.add_memory("partial_memory", partials_);
  if (is_indexer_) {
    source.add_constant("top_k", problem.geometry.top_k);
    source.add_constant("buffered_ranks", shape_.buffered_ranks);
  }
  source.add_flag(is_indexer_ ? "has_scores" : "has_lse", problem.has(is_indexer_ ? "scores" : "lse"));
  source.add_rows(is_indexer_ ? "indices" : "out");
  source.add_rows(is_indexer_ ? "scores" : "lse");
  source.add_flag("has_max_scores", problem.gives("max_scores"));
  source.add_rows("max_scores", problem.gives("max_scores") ? problem.index_of("max_scores") : -1);
  if (shape_.most_blocks == 0 || shape_.draws_items) return work_items;
  source.add_size("work_items", work_items);
  source.add_memory("block_memory", block_memory_);
  return min(work_items, shape_.most_blocks);
}

void AttentionSteps::add_tile_step(const std::string& name, const AddKernel& add_kernel) {
  const auto source = begin_step(0);
  add_kernel(*source);
  context_.program.steps.push_back(source->finish(name, tiling_.row_tiles(), platform_.most_helper_threads));
}

void AttentionSteps::add_schedule_step(const Size& grid, const Size& draws_items) {
  const auto source = begin_step(split_.scheduled);
  source->add_constant("least_load", static_cast<int>(ceil_div(SplitKv::least_keys, shape_.tile_keys)) + 1);
  source->add_size("loads", split_.loads);
  source->add_constant("most_fixed_splits", SplitKv::most_fixed_splits);
  source->add_size("draws_items", draws_items);
  source->include_common("schedule");
  Step& step = context_.program.steps.emplace_back(
      source->finish("schedule", grid, std::min(256, platform_.most_helper_threads)));
  step.allows_pdl = context_.target.compute_capability >= 90;
  step.is_per_batch = less(draws_items, 1);  // Each launch uses the counter up.
}

void AttentionSteps::add_combine_step(const Size& work_items) {
  const auto source = begin_step(split_.scheduled);
  const Size grid = add_outputs(*source, work_items);
  source->include_common(is_indexer_ ? "kinds/indexer_combine" : "attention/combine");
  const int threads =
      std::min(platform_.warp_size * std::clamp(shape_.rows.heads / 4, 4, 16), platform_.most_helper_threads);
  context_.program.steps.push_back(is_indexer_ ? source->finish("combine", grid, shape_.threads, shape_.shared_bytes)
                                               : source->finish("combine", grid, threads));
}

Program AttentionSteps::finish(const std::string& name, const AddKernel& add_kernel) {
  const Size is_scheduled = split_.scheduled * less(0, tiling_.token_tiles);
  const Size scheduled_items = is_scheduled * split_.blocks;
  const Size items = scheduled_items + less(split_.scheduled, 1) * tiling_.row_tiles();
  const Size draws_items = shape_.draws_items ? less(shape_.most_blocks, items) : 0;

  add_summary_steps(platform_, context_);
  if (split_.enabled || shape_.draws_items) add_schedule_step(max(is_scheduled, draws_items), draws_items);
  const auto source = begin_scoring();
  source->add_size("draws_items", draws_items);
  const Size grid = add_outputs(*source, items);
  add_kernel(*source);
  context_.program.steps.push_back(source->finish(name, shape_.draws_items ? min(grid, shape_.most_blocks) : grid,
                                                  shape_.threads, shape_.shared_bytes));
  context_.program.steps.back().allows_pdl = context_.target.compute_capability >= 90;
  if (split_.enabled) add_combine_step(scheduled_items);
  return take_program();
}

std::unique_ptr<Source> AttentionSteps::begin_scoring() const {
  const Problem& problem = context_.problem;
  auto source = begin_step(split_.scheduled);
  for (const char* input : {"q", "q_pe", "k", "k_pe"}) source->add_rows(input);
  source->add_rows("v", problem.index_of(problem.has("v") ? "v" : "k"));
  return source;
}

Program AttentionSteps::take_program() {
  context_.program.workspace_bytes = max(context_.program.workspace_bytes, platform_.least_workspace_bytes);
  return std::move(context_.program);
}

std::string AttentionFamily::config_objection(const Request& request, const Config& config) const {
  if (std::string objection = token_order(request, config).objection(); !objection.empty()) return objection;
  return shared_memory_objection(request.target, shape(request, config).shared_bytes);
}

TileExtents AttentionFamily::tile(const Request& request, const Config& config) const {
  const AttentionShape tiled = shape(request, config);
  return {tiled.rows.heads, tiled.rows.tokens, tiled.tile_keys, token_order(request, config)};
}

Program AttentionFamily::build(const Request& request, const Config& config) const {
  AttentionSteps steps(*platform_, request, config, shape(request, config));
  add_first_steps(steps, config);
  const auto add = [&](Source& source) { add_kernel(source, request, config); };
  return pass() == Pass::weights ? build_weights(steps, request, entry_point(), add) : steps.finish(entry_point(), add);
}

bool has_one_token(const Request& request) {
  const Modes& modes = request.problem.modes();
  return request.phase == Phase::decode || modes.sparse || modes.kind == Kind::indexer;
}

}  // namespace attnjit::gpu
