#include "generator/cpu/attention/split_kv.h"

#include <algorithm>

#include "generator/cpu/attention/summarise.h"
#include "generator/kernel/order_knobs.h"

namespace attnjit::cpu {
namespace {

constexpr int least_keys_per_split = 256;
constexpr int most_fixed_splits = 16;
/// Over the tokens of an indexer's work item, so that their candidates stay in L2.
constexpr int most_choices = 1 << 15;

RowTile rows_sharing_keys(const Problem& problem, int rows) {
  const int group = problem.geometry.group();
  if (problem.modes().kind != Kind::indexer) return row_tile(problem, rows);
  return {std::max(std::min(rows / group, most_choices / problem.geometry.top_k), 1), group};
}

Size most_keys(const Problem& problem) {
  const Size stored = key_capacity(problem);
  return problem.modes().sparse ? min(Size(Symbol::list) * problem.geometry.block, stored) : stored;
}

/// On few keys, moving a head's rows takes about as long as computing with them. One thread then takes a run of head
/// tiles, whose rows share pages and cache lines, and prefetches each while it computes the one before.
Size head_tiles_in_run(const Request& request, const Tiling& tiling) {
  constexpr int keys_in_run = 2048;
  constexpr int runs_per_worker = 12;
  if (request.phase == Phase::decode) return 1;
  const bool is_ragged = request.problem.modes().kv_layout == Layout::ragged;
  const Size keys = most_keys(request.problem) / (is_ragged ? Size(Symbol::batch) : 1);
  const Size affordable = tiling.row_tiles() / (request.target.workers * runs_per_worker);
  const Size runs = ceil_div(Size(tiling.head_tiles), max(min(keys_in_run / keys, affordable), 1));
  return ceil_div(Size(tiling.head_tiles), runs);
}

/// Where a work item's keys are cut, and where the states of its splits go.
class SplitPolicy {
 public:
  SplitPolicy(const Request& request, const Tiling& tiling, int items_per_worker, bool has_state)
      : head_tiles_(tiling.head_tiles) {
    const Size by_keys = most_keys(request.problem) / least_keys_per_split;
    if (request.batch_invariant) {
      // A sparse list's length includes its padding.
      if (!has_state || request.phase != Phase::decode || request.problem.modes().sparse) return;
      const int tokens = most_decode_tokens(request.problem);
      tiles_per_sequence_ = static_cast<int>(attnjit::ceil_div(tokens, tiling.tile.tokens));
      most_splits = max(min(by_keys, most_fixed_splits), 1);
      slots = tiling.tiles_with_queries(tokens) * head_tiles_ * most_fixed_splits;
    } else if (has_state && request.target.workers > 1) {
      // Keys are split only while the items stay within the slots.
      slots = request.target.workers * items_per_worker;
      most_splits = max(min(slots / tiling.row_tiles(), by_keys), 1);
    }
  }

  Value splits_of(Kernel& kernel, const WorkItem& item) const {
    if (!is_fixed()) return kernel.own_size("most_splits", most_splits);
    const Value keys = item.scope.index(kernel.hooks().kv_len) - item.scope.index(kernel.hooks().first_key);
    return select(item.queries.lo <= item.queries.hi, clamp(max(keys, 0) / least_keys_per_split, 1, most_fixed_splits),
                  1);
  }

  Value first_slot(Kernel& kernel, const WorkItem& item, const Value& token_tile) const {
    const Value head_tile = item.first_head / item.tile.heads;
    if (!is_fixed()) return (token_tile * head_tiles_ + head_tile) * kernel.own_size("most_splits", most_splits);
    // Only tiles with queries have slots, and the first sequence may have one more than the others.
    const Value tile = item.b * tiles_per_sequence_ + min(item.b, 1) + ceil_div(item.queries.lo, item.tile.tokens);
    return (tile * head_tiles_ + head_tile) * most_fixed_splits;
  }

  Size most_splits = 1;  ///< Of a work item.
  Size slots = 1;

 private:
  /// Whether a sequence's own keys decide its splits, whatever the batch and the threads.
  bool is_fixed() const { return tiles_per_sequence_ > 0; }

  int tiles_per_sequence_ = 0;
  int head_tiles_;
};

}  // namespace

AttentionShape::AttentionShape(const Request& request, const Config& config)
    : tile(rows_sharing_keys(request.problem, config["tile_q"])),
      tile_keys(config["tile_k"]),
      classified_tokens(tile.tokens),
      order(token_order(request, config)),
      items_per_worker(config["split"]) {}

Program build_split_kv(const Request& request, const std::string& name, const AttentionShape& shape,
                       std::int64_t state_bytes,
                       const std::function<void(Kernel&, const WorkItem&, const Split&)>& body) {
  Context context(request, {shape.tile.heads, shape.classified_tokens, shape.tile_keys, shape.order});
  const Tiling tiling(request.problem, shape.tile, shape.order);
  const SplitPolicy policy(request, tiling, shape.items_per_worker, state_bytes > 0);
  const Size states = context.program.reserve(policy.slots * state_bytes);
  add_summary_steps(context);

  const Size head_run = head_tiles_in_run(request, tiling);
  const Size runs = tiling.token_tiles * ceil_div(Size(tiling.head_tiles), head_run);
  Argument is_combine{};
  Kernel::add_step(context, name, runs * policy.most_splits, [&](Kernel& kernel, const Value& index) {
    is_combine = kernel.own_word("is_combine", 0);
    const Value computing = equal(kernel.word(is_combine, Scalar::i64), 0);
    const Value items_per_run = select(computing, kernel.own_size("most_splits", policy.most_splits), 1);
    const Value run = index / items_per_run;
    const Value number = index % items_per_run;
    // A head's tiles run together, to share its keys in cache, and last first, since those see the most keys.
    const Value token_tiles = kernel.size(tiling.token_tiles);
    const Value token_tile = token_tiles - 1 - run % token_tiles;
    const Value run_length = kernel.own_size("head_run", head_run);
    const Value first = run / token_tiles * run_length;
    const Span head_tiles{first, min(first + run_length, tiling.head_tiles)};
    WorkItem::open(kernel, tiling, token_tile, head_tiles, [&](const WorkItem& item) {
      const Value splits = policy.splits_of(kernel, item);
      const Value slot = policy.first_slot(kernel, item, token_tile) + number;
      kernel.when(select(computing, number, 1) < splits, [&] {
        body(kernel, item, {computing, number, splits, kernel.workspace(states, Scalar::i8) + slot * state_bytes});
      });
    });
  });
  Step combine = context.program.steps.back();
  combine.grid = runs * less(1, policy.most_splits);
  combine.arguments[position_of(combine.arguments, is_combine)].value = 1;
  context.program.steps.push_back(std::move(combine));
  return std::move(context.program);
}

}  // namespace attnjit::cpu
