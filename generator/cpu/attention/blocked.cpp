// Query rows lie in the lanes, a panel of a few vectors at a time, and keys and values are broadcast, so the online
// softmax needs no reduction across lanes. Each tile of K and V is dequantised and packed once, and serves every panel
// of the work item.

#include <algorithm>
#include <cmath>

#include "generator/cpu/attention/attention.h"
#include "generator/cpu/attention/queries.h"
#include "generator/cpu/attention/staged_terms.h"
#include "generator/cpu/families.h"
#include "generator/cpu/products/panel.h"
#include "generator/kernel/order_knobs.h"

namespace attnjit::cpu {
namespace {

struct Blocking : AttentionShape {
  Blocking(const Request& request, const Config& config)
      : AttentionShape(request, config), products(Products::of(config)), block(request.target, config["panel"]) {
    classified_tokens = std::max(static_cast<int>(attnjit::ceil_div(block.rows, tile.heads)), (tile.tokens + 1) / 2);
  }

  const Products& products;
  RegisterBlock block;
};

std::vector<Expr> hooks_of_pairs(const Context& context) {
  return {context.hooks.scale, context.hooks.score, context.mask.unbiased_score, context.hooks.mask,
          context.hooks.kept};
}

class BlockedAlgorithm final : public TileAlgorithm {
 public:
  BlockedAlgorithm(Kernel& kernel, const WorkItem& item, const KeyWalk& walk, OnlineSoftmax softmax,
                   const Blocking& blocking)
      : TileAlgorithm(kernel, item, walk, std::move(softmax)),
        products_(blocking.products),
        panel_rows_(blocking.block.rows),
        padded_rows_(static_cast<int>(round_up(blocking.tile.rows(), panel_rows_))),
        panels_(kernel, products_, blocking.block),
        k_(panels_.reserve_bt(blocking.tile_keys, dot_length(kernel.problem().geometry))),
        v_(panels_.reserve_b(blocking.tile_keys, kernel.problem().geometry.value_dim,
                             kernel.problem().has("v") ? nullptr : &k_)),
        query_columns_(kernel.whole_vectors(k_.columns)),
        output_columns_(kernel.whole_vectors(v_.columns) + RegisterBlock::most_columns),
        score_columns_(kernel.whole_vectors(blocking.tile_keys)),
        queries_(kernel.floats(padded_rows_, query_columns_)),
        outputs_(kernel.floats(padded_rows_, output_columns_)),
        row_max_(kernel.floats(padded_rows_, 1)),
        row_sum_(kernel.floats(padded_rows_, 1)),
        scores_(kernel.floats(blocking.tile_keys + std::max(RegisterBlock::most_columns, lanes()), panel_rows_)),
        rescale_(kernel.floats(1, panel_rows_)),
        by_row_(kernel.floats(lanes(), std::max(query_columns_, score_columns_))),
        has_queries_(kernel.local(Scalar::i8, padded_rows_ / panel_rows_)),
        row_terms_(kernel, Along::keys, hooks_of_pairs(kernel.context()), padded_rows_),
        staged_(kernel, item, blocking.tile_keys, padded_rows_, kernel.hooks().score,
                hooks_of_pairs(kernel.context())) {}

  void begin() override {
    kernel_.loop(min(item_.rows, panel_rows_), [&](const Value& r) { prefetch_query(kernel_, item_, item_.row(r)); });
    const Value panels = ceil_div(item_.rows, panel_rows_);
    const Value padded_rows = panels * panel_rows_;
    kernel_.loop(panels, [&](const Value& panel) { (has_queries_ + panel).store(0); });
    kernel_.clear(outputs_, padded_rows * output_columns_);
    kernel_.loop(0, padded_rows, lanes(), [&](const Value& r) {
      (row_max_ + r).store(kernel_.splat(OnlineSoftmax::initial_row_max()));
      (row_sum_ + r).store(kernel_.splat(0));
      row_terms_.store(item_.row(r.ramp(lanes())).scope, r);
    });
  }

  void accumulate(const KeyList& listed, const KeyList& upcoming) override {
    const KeyList keys = item_.order ? visible_part(listed) : listed;
    pack(keys, true);
    for_panels(keys, upcoming, [&](const Panel& panel) {
      Variable begin = kernel_.variable(0);
      Variable end = kernel_.variable(keys.count);
      kernel_.when(panel.partial, [&] { walk_.trim(panel.queries, keys, begin, end); });
      multiply_abt(panel, {begin, end}, {panel.first_halves, panel.next_queries});
      kernel_.loop(0, panel.rows, lanes(), [&](const Value& lane) { online_softmax(keys, panel, lane, {begin, end}); });
      const Pointer outputs = outputs_ + panel.first_row * output_columns_;
      panels_.narrow_to(panel.rows, [&](const PanelProducts& products) {
        products.multiply_ab(scores_, v_, outputs, rescale_, {begin, end}, {panel.second_halves});
      });
    });
  }

  void score(const KeyList& keys, const KeyList& upcoming, const ScoreVisitor& visit) override {
    pack(keys, false);
    for_panels(keys, upcoming, [&](const Panel& panel) {
      multiply_abt(panel, {0, keys.count}, {panel.first_halves, panel.second_halves});
      kernel_.loop(0, panel.rows, lanes(), [&](const Value& lane) {
        score_rows(keys, panel, lane, {0, keys.count});
        visit_rows(keys, panel.first_row + lane, scores_ + lane, visit);
      });
    });
  }

  void for_sums(const std::function<void(const RunningSums&)>& visit) override {
    kernel_.loop(0, item_.rows, lanes(), [&](const Value& r) {
      visit({(row_max_ + r).load(lanes()), row_sum_ + r,
             panels_.column_of(outputs_, output_columns_, r, kernel_.constant(0, Scalar::i64)),
             kernel_.problem().geometry.value_dim, panel_rows_});
    });
  }

  void store(const Value& r, const RowStates& states) override {
    states.row_max.store((row_max_ + r).load(lanes()));
    states.row_sum.store((row_sum_ + r).load(lanes()));
    panels_.out_of_lanes(outputs_, output_columns_, r, states.weighted_values(kernel_.constant(0, Scalar::i64)),
                         RowStates::pitch(kernel_.problem(), lanes()));
  }

 private:
  /// A panel that sees some of a tile.
  struct Panel {
    Value first_row;
    Value rows;
    Range queries;
    Value partial;
    PrefetchStream first_halves, second_halves;  ///< Of its share of the upcoming keys.
    PrefetchStream next_queries;                 ///< The next panel's, if this is its first tile.
  };

  void multiply_abt(const Panel& panel, const Span& keys, const Prefetches& prefetches) const {
    const Pointer queries = queries_ + panel.first_row * query_columns_;
    panels_.narrow_to(panel.rows, [&](const PanelProducts& products) {
      products.multiply_abt(queries, k_, scores_, keys, prefetches);
    });
  }

  /// In a token order, many of an item's tiles are at the edge of what it sees, and need not be packed whole.
  KeyList visible_part(const KeyList& keys) const {
    Variable begin = kernel_.variable(0);
    Variable end = kernel_.variable(keys.count);
    walk_.trim(item_.queries, keys, begin, end);
    return keys.part({begin, end});
  }

  void pack(const KeyList& keys, bool with_values) const {
    std::vector<TilePacking> tiles = {{k_, walk_.sources(walk_.key_caches(), keys)}};
    if (with_values && !v_.is_view) tiles.push_back({v_, walk_.sources({walk_.value_cache()}, keys)});
    products_.pack_tiles(kernel_, keys.count, tiles, [&](const Value& key) { walk_.prefetch(keys, key); });
    staged_.stage_tile(keys);
  }

  /// A panel packs its queries when it first sees a tile, so that the panel before it can prefetch them.
  void for_panels(const KeyList& keys, const KeyList& upcoming, const std::function<void(const Panel&)>& body) const {
    const Value panels = ceil_div(item_.rows, panel_rows_);
    const Value share = ceil_div(upcoming.count, panels);
    const auto prefetch_half = [&](int half) {
      return [&, half](const Value& key) { walk_.prefetch_half(upcoming, key, half); };
    };
    kernel_.loop(panels, [&](const Value& panel) {
      const Value first_row = panel * panel_rows_;
      const Value rows = min(item_.rows - first_row, panel_rows_);
      const Range queries = item_.queries_of(first_row, panel_rows_);
      const Value tile_class = walk_.classify(queries, keys, {0, keys.count});
      kernel_.when((queries.lo <= queries.hi) & (tile_class > int{TileWalk::empty}), [&] {
        const Value is_first = equal(has_queries_[panel], 0);
        (has_queries_ + panel).store(1);
        kernel_.when(is_first, [&] { pack_queries(first_row, rows); });
        const Span its_share{panel * share, min((panel + 1) * share, upcoming.count)};
        body({first_row,
              rows,
              queries,
              equal(tile_class, int{TileWalk::partial}),
              {its_share, prefetch_half(0)},
              {its_share, prefetch_half(1)},
              queries_after(first_row + rows, is_first)});
      });
    });
  }

  /// The panel from `next_row`, or at the end the first of the next head.
  PrefetchStream queries_after(const Value& next_row, const Value& wanted) const {
    const Value is_last = equal(next_row, item_.rows);
    const Value heads_on = select(is_last, item_.next_head - item_.first_head, 0);
    const Value first = select(is_last, 0, next_row);
    const Value end = select(wanted & (~is_last | (heads_on > 0)), min(first + panel_rows_, item_.rows), first);
    return {{first, end}, [=, this](const Value& r) {
              Row row = item_.row(r);
              row.head = row.head + heads_on;
              prefetch_query(kernel_, item_, row);
            }};
  }

  void pack_queries(const Value& first_row, const Value& rows) const {
    kernel_.loop(first_row, first_row + rows, lanes(), [&](const Value& r) {
      // Spare lanes repeat the last row, so that they never compute on slow subnormal garbage.
      kernel_.loop(lanes(), [&](const Value& lane) {
        const Row row = item_.row(min(r + lane, item_.rows - 1));
        pack_query(kernel_, products_, item_, row, by_row_ + lane * query_columns_);
      });
      panels_.into_lanes(queries_, query_columns_, r, by_row_, query_columns_);
    });
  }

  /// Turns one vector of rows' logits into scores, in place, and returns the new `row_max`.
  Value score_rows(const KeyList& keys, const Panel& panel, const Value& lane, const Span& span) const {
    const Value r = panel.first_row + lane;
    const Scope rows = row_terms_.load(item_.scope, r);
    const Value scale = products_.deferred_scale(rows, kernel_.hooks().scale);
    Variable row_max = kernel_.variable((row_max_ + r).load(lanes()));
    const auto score_all = [&](bool masked) {
      staged_.stage_rows(keys, r, span, softmax_.hooks_of(masked));
      kernel_.loop(span.begin, span.end, 1, [&](const Value& key) {
        const Pointer slot = scores_ + lane + key * panel_rows_;
        const Value logit = slot.load(lanes()) * scale;
        const Value score = softmax_.score(staged_.at(rows, keys, r, key), logit, masked);
        slot.store(score);
        row_max = max(score, row_max);
      });
    };
    kernel_.when(panel.partial, [&] { score_all(true); }, [&] { score_all(false); });
    return row_max;
  }

  /// Transposes the `scores` of the vector of rows from `r`, and visits a row at a time.
  void visit_rows(const KeyList& keys, const Value& r, const Pointer& scores, const ScoreVisitor& visit) const {
    kernel_.loop(keys.count, ceil_div(keys.count, lanes()) * lanes(), 1,
                 [&](const Value& key) { (scores + key * panel_rows_).store(kernel_.splat(softmax_.hidden())); });
    kernel_.loop(0, keys.count, lanes(), [&](const Value& key) {
      transpose_square(kernel_, by_row_ + key, score_columns_, scores + key * panel_rows_, panel_rows_);
    });
    kernel_.loop(min(item_.rows - r, lanes()), [&](const Value& i) { visit(r + i, by_row_ + i * score_columns_); });
  }

  /// Turns one vector of rows' logits into the packed weights P, in place.
  void online_softmax(const KeyList& keys, const Panel& panel, const Value& lane, const Span& span) const {
    const Value r = panel.first_row + lane;
    const Value previous = (row_max_ + r).load(lanes());
    const Value row_max = score_rows(keys, panel, lane, span);
    const Value rescale = softmax_.rescale(previous, row_max);
    Variable sum = kernel_.variable(kernel_.splat(0));
    const Scope rows = softmax_.has_dropout() ? row_terms_.load(item_.scope, r) : item_.scope;
    const auto weigh = [&](const Value& score, const Value& key) {
      const Value weight = softmax_.weight(score, row_max, r);
      sum = sum + weight;
      return softmax_.has_dropout() ? softmax_.after_dropout(staged_.at_key(rows, keys, key), weight) : weight;
    };
    products_.pack_columns(kernel_, scores_ + lane, panel_rows_, span, softmax_.hidden(), weigh);
    (row_max_ + r).store(row_max);
    (row_sum_ + r).store(fma((row_sum_ + r).load(lanes()), rescale, sum));
    (rescale_ + lane).store(rescale);
  }

  const Products& products_;
  int panel_rows_, padded_rows_;
  PanelProducts panels_;
  PackedTile k_, v_;
  int query_columns_, output_columns_, score_columns_;
  Pointer queries_, outputs_, row_max_, row_sum_;
  Pointer scores_, rescale_;
  Pointer by_row_;       ///< One vector of rows, on its way into or out of the lanes.
  Pointer has_queries_;  ///< By panel.
  HoistedTerms row_terms_;
  StagedTerms staged_;
};

class BlockedFamily : public AttentionFamily<Blocking, BlockedAlgorithm> {
 public:
  std::string_view name() const override { return "blocked"; }

  std::vector<Knob> knobs(const Request& request) const override {
    const bool decode = request.phase == Phase::decode || request.problem.modes().sparse;
    std::vector<int> rows = decode ? std::vector{16, 32, 64, 128} : std::vector{48, 96, 192, 288, 384};
    if (!decode && mask_grain(request.problem) > 0) rows.insert(rows.end(), {64, 128, 256});
    std::vector<Knob> knobs =
        Products::with_knob(request, {{"tile_q", rows, 4096},
                                      {"tile_k", {32, 48, 64, 96, 128}, 4096},
                                      {"panel", decode ? std::vector{1, 2, 3, 4} : std::vector{2, 3, 4}, 4},
                                      {"split", decode ? std::vector{2, 4, 8} : std::vector{2}, 64}});
    std::ranges::copy(order_knobs(request, RegisterBlock(request.target, 3).rows), std::back_inserter(knobs));
    return knobs;
  }

  std::string config_objection(const Request& request, const Config& config) const override {
    return token_order(request, config).objection();
  }

  /// Cycles for one row and one key.
  double cost(const Request& request, const Config& config) const override {
    const Blocking blocking(request, config);
    const RegisterBlock& block = blocking.block;
    const Geometry& geometry = request.problem.geometry;
    const double elements = dot_length(geometry) + geometry.value_dim;
    const double vectors = elements / request.target.lanes;
    const int rows = request.phase == Phase::decode ? blocking.tile.heads : blocking.tile.rows();
    const double spare_lanes = static_cast<double>(round_up(rows, block.rows)) / rows;
    const double spare_columns = static_cast<double>(round_up(blocking.tile_keys, block.columns)) / blocking.tile_keys;
    const double packing = 3 * vectors / rows;
    const double rescaling = 2 * vectors / blocking.tile_keys;
    constexpr double l2_floats = 96 * 1024;
    const double spill =
        std::max(1.0, std::pow(elements * (static_cast<double>(rows) + blocking.tile_keys) / l2_floats, 0.2));
    const double off_default = std::abs(std::log2(config["split"] / 4.0)) * 1e-3;
    const double products = vectors * block.cycles_per_multiply_add() * spare_lanes * spare_columns /
                            blocking.products.speed(request.target);
    return (products + packing + rescaling) * spill * (1 + off_default) * visited_share(request, blocking);
  }

 private:
  /// Of the pairs, roughly. A tile or a panel that straddles the mask's blocks visits both sides.
  static double visited_share(const Request& request, const Blocking& blocking) {
    if (request.phase == Phase::decode) return 1;
    const bool is_natural = blocking.order.is_natural();
    const int grain = is_natural ? mask_grain(request.problem) : TokenOrder::grain;
    const int panel_tokens = std::max(blocking.block.rows / blocking.tile.heads, 1);
    const double share =
        straddling(grain, blocking.tile.tokens, blocking.tile_keys) * (grain % panel_tokens == 0 ? 1 : 1.05);
    // An order is swept only where it pays. Its windows are small: a panel's own size adds to the keys that it visits,
    // and an item loads a margin around its box.
    return is_natural ? share : share * (0.4 + blocking.block.rows / 400.0 + 8.0 / blocking.tile.rows());
  }
};

class WeightsFamily final : public BlockedFamily {
 public:
  std::string_view name() const override { return "weights"; }
  Pass pass() const override { return Pass::weights; }
};

}  // namespace

const Family& weights_family() {
  static const WeightsFamily family;
  return family;
}

const Family& blocked_family() {
  static const BlockedFamily family;
  return family;
}

}  // namespace attnjit::cpu
