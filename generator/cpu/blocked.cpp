// Query rows lie in the lanes, a panel of a few vectors at a time, and keys and values are broadcast, so the softmax
// needs no step across lanes. Each tile of keys is decoded once, and serves every panel of the work item.

#include <algorithm>
#include <cmath>

#include "generator/cpu/attention.h"
#include "generator/cpu/families.h"
#include "generator/cpu/products.h"
#include "generator/cpu/queries.h"
#include "support/errors.h"

namespace attnjit::cpu {
namespace {

/// A partial tile sheds hidden keys from both ends in steps of this many.
constexpr int trim_step = 8;

class BlockedAlgorithm final : public TileAlgorithm {
 public:
  BlockedAlgorithm(Kernel& kernel, const WorkItem& item, const KeyWalk& walk, Softmax softmax, const Blocking& blocking)
      : kernel_(kernel),
        item_(item),
        walk_(walk),
        softmax_(std::move(softmax)),
        blocking_(blocking),
        products_(kernel, item, walk, blocking),
        query_columns_(in_whole_vectors(blocking.depth)),
        output_columns_(in_whole_vectors(blocking.value_columns)),
        queries_(per_row(query_columns_)),
        outputs_(per_row(output_columns_)),
        maxima_(per_row(1)),
        sums_(per_row(1)),
        scores_(floats(blocking.tile_keys + std::max(blocking.columns, kernel.lanes()), blocking.panel_rows)),
        corrections_(floats(1, blocking.panel_rows)),
        by_row_(floats(kernel.lanes(), std::max({query_columns_, output_columns_, score_columns()}))),
        has_queries_(kernel.local(Scalar::i8, blocking.panels)),
        row_terms_(invariants({kernel.hooks().scale, kernel.hooks().score, kernel.hooks().mask}, row_variables,
                              uses(Var::k_idx, Var::s))),
        row_term_values_(per_row(static_cast<int>(row_terms_.size()))) {}

  void begin() override {
    kernel_.loop(min(item_.rows, blocking_.panel_rows),
                 [&](const Value& r) { prefetch_query(kernel_, item_, item_.row(r)); });
    const Value panels = ceil_div(item_.rows, blocking_.panel_rows);
    const Value padded_rows = panels * blocking_.panel_rows;
    kernel_.loop(panels, [&](const Value& panel) { (has_queries_ + panel).store(0); });
    kernel_.loop(0, padded_rows * output_columns_, lanes(), [&](const Value& i) { (outputs_ + i).store(splat(0)); });
    kernel_.loop(0, padded_rows, lanes(), [&](const Value& r) {
      (maxima_ + r).store(splat(Softmax::initial_maximum()));
      (sums_ + r).store(splat(0));
      Scope rows = item_.row(r.ramp(lanes())).scope;
      rows.hoist(row_terms_);
      for (std::size_t i = 0; i < row_terms_.size(); ++i) {
        const Value term = rows(row_terms_[i]);
        row_term(i, r).store(row_terms_[i]->type == Type::boolean ? term.to(Scalar::i32) : term);
      }
    });
  }

  void accumulate(const KeyList& keys, const KeyList& upcoming) override {
    products_.pack(keys, true);
    for_panels(keys, upcoming, [&](const Panel& panel) {
      Variable begin = kernel_.variable(0);
      Variable end = kernel_.variable(keys.count);
      kernel_.when(panel.partial, [&] { trim(begin, end, panel.classify); });
      products_.multiply_keys(queries_ + panel.first_row * query_columns_, scores_, begin, end, panel.query_fetches);
      kernel_.loop(0, blocking_.panel_rows, lanes(), [&](const Value& lane) { weigh(keys, panel, lane, begin, end); });
      products_.multiply_values(scores_, corrections_, outputs_ + panel.first_row * output_columns_, begin, end,
                                panel.key_fetches);
    });
  }

  void score(const KeyList& keys, const KeyList& upcoming, const ScoreVisitor& visit) override {
    products_.pack(keys, false);
    for_panels(keys, upcoming, [&](const Panel& panel) {
      products_.multiply_keys(queries_ + panel.first_row * query_columns_, scores_, 0, keys.count, panel.key_fetches);
      kernel_.loop(0, blocking_.panel_rows, lanes(), [&](const Value& lane) {
        score_rows(keys, panel, lane, 0, keys.count);
        visit_rows(keys, panel.first_row + lane, scores_ + lane, visit);
      });
    });
  }

  void for_sums(const std::function<void(const RunningSums&)>& visit) override {
    kernel_.loop(0, item_.rows, lanes(), [&](const Value& r) {
      visit({(maxima_ + r).load(lanes()), sums_ + r,
             column_of(outputs_, output_columns_, r, kernel_.constant(0, Scalar::i64)),
             kernel_.problem().geometry.value_dim, blocking_.panel_rows});
    });
  }

  RowResult result(const Value& r) override {
    const Value lane = r % lanes();
    kernel_.when(equal(lane, 0), [&] {
      kernel_.loop(0, output_columns_, lanes(), [&](const Value& d) {
        transpose_square(by_row_ + d, output_columns_, column_of(outputs_, output_columns_, r, d),
                         blocking_.panel_rows);
      });
    });
    return {maxima_[r], sums_[r], by_row_ + lane * output_columns_};
  }

 private:
  /// A panel that sees some of a tile.
  struct Panel {
    Value first_row;
    Value partial;
    std::function<Value(const Value& begin, const Value& end)> classify;  ///< A part of the key list.
    Errands key_fetches;                                                  ///< Its share of the upcoming keys.
    Errands query_fetches;  ///< The next panel's, if this is its first tile.
  };

  /// A panel reads its queries when it first sees a tile, so that the panel before it can hide the wait.
  void for_panels(const KeyList& keys, const KeyList& upcoming, const std::function<void(const Panel&)>& body) const {
    const int panel_rows = blocking_.panel_rows;
    const Value panels = ceil_div(item_.rows, panel_rows);
    const Value share = ceil_div(upcoming.count, panels);
    const auto fetch_key = [&](const Value& key) { walk_.prefetch(upcoming, key); };
    const auto fetch_query = [&](const Value& r) { prefetch_query(kernel_, item_, item_.row(r)); };
    kernel_.loop(panels, [&](const Value& panel) {
      const Value first_row = panel * panel_rows;
      const Value next_row = first_row + panel_rows;
      const Value q_lo = max(item_.first_query + first_row / item_.tile.heads, item_.q_lo);
      const Value q_hi = min(item_.first_query + (next_row - 1) / item_.tile.heads, item_.q_hi);
      const auto classify = [&](const Value& begin, const Value& end) {
        return walk_.classify(q_lo, q_hi, keys.k_idx[begin], keys.k_idx[end - 1]);
      };
      const Value tile_class = classify(0, keys.count);
      kernel_.when((q_lo <= q_hi) & (tile_class > int{KeyWalk::empty}), [&] {
        const Value is_first = equal(has_queries_[panel], 0);
        (has_queries_ + panel).store(1);
        kernel_.when(is_first, [&] { read_queries(first_row); });
        body({first_row,
              equal(tile_class, int{KeyWalk::partial}),
              classify,
              {panel * share, min((panel + 1) * share, upcoming.count), fetch_key},
              {next_row, select(is_first, min(next_row + panel_rows, item_.rows), next_row), fetch_query}});
      });
    });
  }

  int lanes() const { return kernel_.lanes(); }
  int in_whole_vectors(int count) const { return static_cast<int>(round_up(count, lanes())); }
  int score_columns() const { return in_whole_vectors(blocking_.tile_keys); }
  Value splat(const Value& value) const { return kernel_.coerce(value, {Scalar::f32, lanes()}); }
  Pointer floats(std::int64_t rows, std::int64_t columns) const { return kernel_.local(Scalar::f32, rows * columns); }
  /// An array laid out by panel, then column, then row of the panel.
  Pointer per_row(int columns) const { return floats(std::int64_t{blocking_.panels} * blocking_.panel_rows, columns); }
  Pointer column_of(const Pointer& array, int columns, const Value& r, const Value& column) const {
    const Value lane = r % blocking_.panel_rows;
    const Pointer first = array + (r - lane) * columns + lane;
    return first + column * blocking_.panel_rows;
  }
  Pointer row_term(std::size_t index, const Value& r) const {
    const Scalar element = row_terms_[index]->type == Type::real ? Scalar::f32 : Scalar::i32;
    return (row_term_values_ + static_cast<std::int64_t>(index) * blocking_.panels * blocking_.panel_rows + r)
        .as(element);
  }

  void transpose_square(const Pointer& target, int target_pitch, const Pointer& source, int source_pitch) const {
    std::vector<Value> square;
    for (int i = 0; i < lanes(); ++i) square.push_back((source + i * source_pitch).load(lanes()));
    int row = 0;
    for (const Value& vector : transpose(square)) (target + row++ * target_pitch).store(vector);
  }

  void read_queries(const Value& first_row) const {
    kernel_.loop(first_row, first_row + blocking_.panel_rows, lanes(), [&](const Value& r) {
      // Spare lanes repeat the last row, so that they never compute on slow subnormal garbage.
      kernel_.loop(lanes(), [&](const Value& lane) {
        const Row row = item_.row(min(r + lane, item_.rows - 1));
        prepare_query(kernel_, item_, row, blocking_.per_word, by_row_ + lane * query_columns_);
      });
      kernel_.loop(0, query_columns_, lanes(), [&](const Value& d) {
        transpose_square(column_of(queries_, query_columns_, r, d), blocking_.panel_rows, by_row_ + d, query_columns_);
      });
    });
  }

  void trim(Variable& begin, Variable& end, const std::function<Value(const Value&, const Value&)>& classify) const {
    const auto can_drop = [&](const Value& first, const Value& last) {
      return (end - begin > trim_step) & equal(classify(first, last), int{KeyWalk::empty});
    };
    const auto last_step = [&] { return (end - 1) / trim_step * trim_step; };
    kernel_.loop_while([&] { return can_drop(begin, min(begin + trim_step, end)); },
                       [&] { begin = begin + trim_step; });
    kernel_.loop_while([&] { return can_drop(last_step(), end); }, [&] { end = last_step(); });
  }

  /// Turns one vector of rows' logits into scores, in place, and returns the rows' maxima so far.
  Value score_rows(const KeyList& keys, const Panel& panel, const Value& lane, const Value& begin,
                   const Value& end) const {
    const Value r = panel.first_row + lane;
    Scope rows = item_.scope;
    for (std::size_t i = 0; i < row_terms_.size(); ++i)
      rows.bind(row_terms_[i], row_term(i, r).load(lanes()).to(scalar_of(row_terms_[i]->type)));
    const Value scale = scale_of_products(kernel_, rows, blocking_.per_word);
    Variable maximum = kernel_.variable((maxima_ + r).load(lanes()));
    const auto score_all = [&](bool masked) {
      kernel_.loop(begin, end, 1, [&](const Value& key) {
        const Pointer slot = scores_ + lane + key * blocking_.panel_rows;
        const Value logit = slot.load(lanes()) * scale;
        const Value score = softmax_.score(rows.with(Var::k_idx, keys.k_idx[key]), logit, masked);
        slot.store(score);
        maximum = max(score, maximum);
      });
    };
    kernel_.when(panel.partial, [&] { score_all(true); }, [&] { score_all(false); });
    return maximum;
  }

  /// Hands over the `scores` of the vector of rows from `r`, a row at a time.
  void visit_rows(const KeyList& keys, const Value& r, const Pointer& scores, const ScoreVisitor& visit) const {
    const int panel_rows = blocking_.panel_rows;
    kernel_.loop(keys.count, ceil_div(keys.count, lanes()) * lanes(), 1,
                 [&](const Value& key) { (scores + key * panel_rows).store(splat(softmax_.hidden())); });
    kernel_.loop(0, keys.count, lanes(), [&](const Value& key) {
      transpose_square(by_row_ + key, score_columns(), scores + key * panel_rows, panel_rows);
    });
    kernel_.loop(min(item_.rows - r, lanes()), [&](const Value& i) { visit(r + i, by_row_ + i * score_columns()); });
  }

  /// Turns one vector of rows' logits into weights, in place.
  void weigh(const KeyList& keys, const Panel& panel, const Value& lane, const Value& begin, const Value& end) const {
    const int panel_rows = blocking_.panel_rows;
    const Value r = panel.first_row + lane;
    const Value previous = (maxima_ + r).load(lanes());
    const Value maximum = score_rows(keys, panel, lane, begin, end);
    const Value correction = softmax_.correction(previous, maximum);
    Variable sum = kernel_.variable(splat(0));
    const auto weight_of = [&](const Pointer& score) {
      Value weight = softmax_.weight(score.load(lanes()), maximum, r);
      sum = sum + weight;
      return weight;
    };
    if (blocking_.paired()) (scores_ + lane + end * panel_rows).store(splat(softmax_.hidden()));
    kernel_.loop(begin, end, blocking_.per_word, [&](const Value& key) {
      const Pointer slot = scores_ + lane + key * panel_rows;
      const Value weight = weight_of(slot);
      slot.store(blocking_.paired() ? round_to_pair(weight, weight_of(slot + panel_rows)) : weight);
    });
    (maxima_ + r).store(maximum);
    (sums_ + r).store(fma((sums_ + r).load(lanes()), correction, sum));
    (corrections_ + lane).store(correction);
  }

  Kernel& kernel_;
  const WorkItem& item_;
  const KeyWalk& walk_;
  Softmax softmax_;
  Blocking blocking_;
  Products products_;
  int query_columns_, output_columns_;
  Pointer queries_, outputs_, maxima_, sums_;
  Pointer scores_, corrections_;
  Pointer by_row_;               ///< One vector of rows, on its way into or out of the lanes.
  Pointer has_queries_;          ///< By panel.
  std::vector<Expr> row_terms_;  ///< What `score` and `mask` need of a row, computed once.
  Pointer row_term_values_;
};

class BlockedFamily final : public Family {
 public:
  std::string_view name() const override { return "blocked"; }

  std::string objection(const Request& request) const override { return frame_objection(request.problem); }

  std::vector<Knob> knobs(const Request& request) const override {
    const bool decode = request.phase == Phase::decode || request.problem.modes().sparse;
    return with_dot_knob(request,
                         {{"tile_q", decode ? std::vector{16, 32, 64, 128} : std::vector{48, 96, 192, 288, 384}, 4096},
                          {"tile_k", {32, 48, 64, 96, 128}, 4096},
                          {"panel", decode ? std::vector{1, 2, 3, 4} : std::vector{2, 3, 4}, 4},
                          {"split", decode ? std::vector{2, 4, 8} : std::vector{2}, 64}});
  }

  std::string objection(const Request& /*request*/, const Config& /*config*/) const override { return {}; }

  /// Cycles for one row and one key.
  double cost(const Request& request, const Config& config) const override {
    const Blocking blocking(request, config);
    const Geometry& geometry = request.problem.geometry;
    const double elements = dot_length(geometry) + geometry.value_dim;
    const double vectors = elements / request.target.lanes;
    const int rows = request.phase == Phase::decode ? blocking.tile.heads : blocking.tile.rows();
    const double spare_lanes = static_cast<double>(round_up(rows, blocking.panel_rows)) / rows;
    const double spare_columns =
        static_cast<double>(round_up(blocking.tile_keys, blocking.columns)) / blocking.tile_keys;
    const double loads_per_fma = 1.0 / blocking.columns + 1.0 / blocking.vectors;
    const double fma_cycles =
        std::max({0.5, loads_per_fma / 2, 5.0 / (blocking.columns * blocking.vectors)}) + loads_per_fma / 20;
    const double packing = 3 * vectors / rows;
    const double rescaling = 2 * vectors / blocking.tile_keys;
    constexpr double second_level_floats = 96 * 1024;
    const double spill =
        std::max(1.0, std::pow(elements * (static_cast<double>(rows) + blocking.tile_keys) / second_level_floats, 0.2));
    const double off_default = std::abs(std::log2(config["split"] / 4.0)) * 1e-3;
    const double products = vectors * fma_cycles * spare_lanes * spare_columns / product_speed(request.target, config);
    return (products + packing + rescaling) * spill * (1 + off_default);
  }

  TileExtents tile(const Request& request, const Config& config) const override {
    const Blocking blocking(request, config);
    return {blocking.tile.heads, blocking.tile.tokens, blocking.tile_keys};
  }

  Program build(const Request& request, const Config& config) const override {
    const Blocking blocking(request, config);
    const auto panel_tokens = static_cast<int>(attnjit::ceil_div(blocking.panel_rows, blocking.tile.heads));
    const AttentionShape shape{blocking.tile, blocking.tile_keys,
                               std::max(panel_tokens, (blocking.tile.tokens + 1) / 2), config["split"]};
    return build_attention(request, "blocked", shape,
                           [&](Kernel& kernel, const WorkItem& item, const KeyWalk& walk, const Softmax& softmax) {
                             return std::make_unique<BlockedAlgorithm>(kernel, item, walk, softmax, blocking);
                           });
  }
};

}  // namespace

const Family& blocked_family() {
  static const BlockedFamily family;
  return family;
}

}  // namespace attnjit::cpu
