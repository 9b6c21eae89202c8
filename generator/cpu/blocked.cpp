// Query rows lie in the lanes, a panel of a few vectors at a time, and keys and values are broadcast. Both products are
// then the same register-blocked loop, and the softmax needs no step across lanes. Each tile of keys is converted to
// f32 once, and serves every panel of the work item.

#include <algorithm>
#include <cmath>

#include "generator/cpu/attention.h"
#include "generator/cpu/families.h"
#include "generator/cpu/queries.h"
#include "support/arithmetic.h"
#include "support/errors.h"

namespace attnjit::cpu {
namespace {

/// A partial tile sheds hidden keys from both ends in steps of this many.
constexpr int trim_step = 8;

struct Blocking {
  Blocking(const Request& request, const Config& config)
      : vectors(config["panel"]),
        columns(std::min((request.target.registers - vectors - 1) / vectors, 8) & ~1),
        panel_rows(vectors * request.target.lanes),
        tile(rows_sharing_keys(request.problem, config["tile_q"])),
        panels(static_cast<int>(attnjit::ceil_div(tile.rows(), panel_rows))),
        tile_keys(config["tile_k"]) {}

  int vectors;  ///< Of rows in a panel.
  int columns;  ///< Keys, or value elements, in a register block.
  int panel_rows;
  RowTile tile;
  int panels;
  int tile_keys;
};

class BlockedAlgorithm final : public TileAlgorithm {
 public:
  BlockedAlgorithm(Kernel& kernel, const WorkItem& item, const KeyWalk& walk, Softmax softmax, const Blocking& blocking)
      : kernel_(kernel),
        item_(item),
        walk_(walk),
        softmax_(std::move(softmax)),
        blocking_(blocking),
        depth_(dot_length(kernel.problem().geometry)),
        value_columns_(static_cast<int>(round_up(kernel.problem().geometry.value_dim, blocking.columns))),
        key_pitch_(pitch(depth_)),
        value_pitch_(kernel.problem().has("v") ? pitch(value_columns_) : key_pitch_),
        queries_(per_row(depth_)),
        outputs_(per_row(value_columns_)),
        maxima_(per_row(1)),
        sums_(per_row(1)),
        keys_(floats(blocking.tile_keys + blocking.columns, key_pitch_)),
        values_(kernel.problem().has("v") ? floats(blocking.tile_keys, value_pitch_) : keys_),
        scores_(floats(blocking.tile_keys + std::max(blocking.columns, kernel.lanes()), blocking.panel_rows)),
        corrections_(floats(1, blocking.panel_rows)),
        row_terms_(invariants({kernel.hooks().score, kernel.hooks().mask}, row_variables, uses(Var::k_idx, Var::s))),
        row_term_values_(per_row(static_cast<int>(row_terms_.size()))) {}

  void begin() override {
    const int panel_rows = blocking_.panel_rows;
    const Value padded_rows = ceil_div(item_.rows, panel_rows) * panel_rows;
    const Pointer prepared = floats(1, depth_);
    kernel_.loop(padded_rows, [&](const Value& r) {
      // Spare lanes repeat the last row, so that they never compute on slow subnormal garbage.
      kernel_.when(r < item_.rows, [&] { prepare_query(kernel_, item_, item_.row(r), prepared); });
      const Pointer column = column_of(queries_, depth_, r);
      kernel_.loop(depth_, [&](const Value& d) { (column + d * panel_rows).store(prepared[d]); });
    });
    kernel_.loop(0, padded_rows * value_columns_, lanes(), [&](const Value& i) { (outputs_ + i).store(splat(0)); });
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
    pack(keys, kernel_.problem().has("v"));
    for_panels(keys, upcoming, [&](const Panel& panel) {
      Variable begin = kernel_.variable(0);
      Variable end = kernel_.variable(keys.count);
      kernel_.when(panel.partial, [&] { trim(begin, end, panel.classify); });
      multiply_keys(panel.first_row, begin, end);
      kernel_.loop(0, blocking_.panel_rows, lanes(),
                   [&](const Value& lane) { weigh(keys, panel.first_row, lane, begin, end, panel.partial); });
      multiply_values(panel.first_row, begin, end, upcoming, panel.first_fetched, panel.last_fetched);
    });
  }

  void score(const KeyList& keys, const KeyList& upcoming, const ScoreVisitor& visit) override {
    pack(keys, false);
    for_panels(keys, upcoming, [&](const Panel& panel) {
      kernel_.loop(panel.first_fetched, panel.last_fetched, 1, [&](const Value& key) {
        for (const Cache& cache : walk_.key_caches())
          cache.layout.prefetch(cache.row(upcoming, key, kv_head()), cache.dim);
      });
      multiply_keys(panel.first_row, 0, keys.count);
      kernel_.loop(0, blocking_.panel_rows, lanes(), [&](const Value& lane) {
        score_rows(keys, panel.first_row, lane, 0, keys.count, panel.partial);
        visit_rows(keys, panel.first_row, lane, visit);
      });
    });
  }

  RowResult result(const Value& r) override {
    const Pointer column = column_of(outputs_, value_columns_, r);
    const int panel_rows = blocking_.panel_rows;
    return {maxima_[r], sums_[r], [=](const Value& d, int lanes) {
              return (column + d * panel_rows)[d.builder().constant(0, Scalar::i64).ramp(lanes) * panel_rows];
            }};
  }

 private:
  using Block = std::vector<Variable>;  // By column, then vector.

  /// A panel that sees some of a tile.
  struct Panel {
    Value first_row;
    Value partial;
    std::function<Value(const Value& begin, const Value& end)> classify;  ///< A part of the key list.
    Value first_fetched, last_fetched;                                    ///< Its share of the upcoming keys.
  };

  void for_panels(const KeyList& keys, const KeyList& upcoming, const std::function<void(const Panel&)>& body) const {
    const Value panels = ceil_div(item_.rows, blocking_.panel_rows);
    const Value share = ceil_div(upcoming.count, panels);
    kernel_.loop(panels, [&](const Value& panel) {
      const Value first_row = panel * blocking_.panel_rows;
      const Value q_lo = max(item_.first_query + first_row / item_.tile.heads, item_.q_lo);
      const Value q_hi =
          min(item_.first_query + (first_row + (blocking_.panel_rows - 1)) / item_.tile.heads, item_.q_hi);
      const auto classify = [&](const Value& begin, const Value& end) {
        return walk_.classify(q_lo, q_hi, keys.k_idx[begin], keys.k_idx[end - 1]);
      };
      const Value tile_class = classify(0, keys.count);
      kernel_.when((q_lo <= q_hi) & (tile_class > int{KeyWalk::empty}), [&] {
        body({first_row, equal(tile_class, int{KeyWalk::partial}), classify, panel * share,
              min((panel + 1) * share, upcoming.count)});
      });
    });
  }

  /// An odd number of cache lines, so that a column spreads over all sets of the cache.
  static int pitch(int columns) {
    constexpr int floats_per_line = cache_line / 4;
    return static_cast<int>((attnjit::ceil_div(columns, floats_per_line) + 1) | 1) * floats_per_line;
  }

  int lanes() const { return kernel_.lanes(); }
  Value splat(const Value& value) const { return kernel_.coerce(value, {Scalar::f32, lanes()}); }
  Pointer floats(std::int64_t rows, std::int64_t columns) const { return kernel_.local(Scalar::f32, rows * columns); }
  /// An array laid out by panel, then element, then row of the panel.
  Pointer per_row(int elements) const {
    return floats(std::int64_t{blocking_.panels} * blocking_.panel_rows, elements);
  }
  Pointer column_of(const Pointer& array, int elements, const Value& r) const {
    const Value lane = r % blocking_.panel_rows;
    return array + (r - lane) * elements + lane;
  }
  Pointer row_term(std::size_t index, const Value& r) const {
    const Scalar element = row_terms_[index]->type == Type::real ? Scalar::f32 : Scalar::i32;
    return (row_term_values_ + static_cast<std::int64_t>(index) * blocking_.panels * blocking_.panel_rows + r)
        .as(element);
  }
  Value kv_head() const { return item_.first_head / kernel_.problem().geometry.group(); }

  void pack(const KeyList& keys, bool with_values) const {
    kernel_.loop(keys.count, [&](const Value& key) {
      const Scope scope = item_.scope.with(Var::h, item_.first_head).with(Var::k_idx, keys.k_idx[key]);
      const auto convert = [&](const Cache& cache, const Pointer& target) {
        const Pointer row = cache.row(keys, key, kv_head());
        kernel_.for_vectors(cache.dim,
                            [&](const Value& d, int lanes) { (target + d).store(cache.load(scope, row, d, lanes)); });
        return target + cache.dim;
      };
      Pointer target = keys_ + key * key_pitch_;
      for (const Cache& cache : walk_.key_caches()) target = convert(cache, target);
      if (with_values) convert(walk_.value_cache(), values_ + key * value_pitch_);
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

  /// Where the vectors of a block lie in an array that is laid out by column, then row.
  void for_block(const Pointer& array,
                 const std::function<void(std::size_t index, int vector, const Pointer&)>& body) const {
    for (int i = 0; i < blocking_.columns * blocking_.vectors; ++i)
      body(static_cast<std::size_t>(i), i % blocking_.vectors, array + i * lanes());
  }

  /// Adds the outer product of a panel's worth of `rows` and a block's worth of scalars, `pitch` apart.
  void add_outer_product(Block& block, const Pointer& rows, const Pointer& scalars, int pitch) const {
    std::vector<Value> vectors;
    vectors.reserve(static_cast<std::size_t>(blocking_.vectors));
    for (int vector = 0; vector < blocking_.vectors; ++vector)
      vectors.push_back((rows + vector * lanes()).load(lanes()));
    auto sum = block.begin();
    for (int column = 0; column < blocking_.columns; ++column) {
      const Value scalar = splat(scalars[column * pitch]);
      for (const Value& vector : vectors) {
        *sum = fma(scalar, vector, *sum);
        ++sum;
      }
    }
  }

  void multiply_keys(const Value& first_row, const Value& begin, const Value& end) const {
    const Pointer queries = queries_ + first_row * depth_;
    const int unroll = largest_divisor(depth_, 2);
    kernel_.loop(begin, end, blocking_.columns, [&](const Value& key) {
      const Pointer scores = scores_ + key * blocking_.panel_rows;
      const Pointer keys = keys_ + key * key_pitch_;
      Block block;
      for (int i = 0; i < blocking_.columns * blocking_.vectors; ++i) block.push_back(kernel_.variable(splat(0)));
      kernel_.loop(0, depth_, unroll, [&](const Value& d) {
        for (int i = 0; i < unroll; ++i)
          add_outer_product(block, queries + d * blocking_.panel_rows + i * blocking_.panel_rows, keys + d + i,
                            key_pitch_);
      });
      for_block(scores, [&](std::size_t i, int, const Pointer& at) { at.store(block[i]); });
    });
  }

  Pointer score_slot(const Value& lane, const Value& key) const { return scores_ + lane + key * blocking_.panel_rows; }

  /// Turns one vector of rows' logits into scores, in place, and returns the rows' maxima so far.
  Value score_rows(const KeyList& keys, const Value& first_row, const Value& lane, const Value& begin, const Value& end,
                   const Value& partial) const {
    const Value r = first_row + lane;
    Scope rows = item_.scope;
    for (std::size_t i = 0; i < row_terms_.size(); ++i)
      rows.bind(row_terms_[i], row_term(i, r).load(lanes()).to(scalar_of(row_terms_[i]->type)));
    Variable maximum = kernel_.variable((maxima_ + r).load(lanes()));
    const auto score_all = [&](bool masked) {
      kernel_.loop(begin, end, 1, [&](const Value& key) {
        const Pointer slot = score_slot(lane, key);
        const Value score = softmax_.score(rows.with(Var::k_idx, keys.k_idx[key]), slot.load(lanes()), masked);
        slot.store(score);
        maximum = max(score, maximum);
      });
    };
    kernel_.when(partial, [&] { score_all(true); }, [&] { score_all(false); });
    return maximum;
  }

  /// Hands over the scores of one vector of rows, a row at a time.
  void visit_rows(const KeyList& keys, const Value& first_row, const Value& lane, const ScoreVisitor& visit) const {
    const auto row_pitch = static_cast<int>(round_up(blocking_.tile_keys, lanes()));
    const Pointer by_row = floats(lanes(), row_pitch);
    kernel_.loop(keys.count, ceil_div(keys.count, lanes()) * lanes(), 1,
                 [&](const Value& key) { score_slot(lane, key).store(splat(softmax_.hidden())); });
    kernel_.loop(0, keys.count, lanes(), [&](const Value& key) {
      const Pointer first = score_slot(lane, key);
      std::vector<Value> square;
      for (int i = 0; i < lanes(); ++i) square.push_back((first + i * blocking_.panel_rows).load(lanes()));
      int row = 0;
      for (const Value& scores : transpose(square)) (by_row + key + row++ * row_pitch).store(scores);
    });
    const Value r = first_row + lane;
    kernel_.loop(min(item_.rows - r, lanes()), [&](const Value& i) { visit(r + i, by_row + i * row_pitch); });
  }

  /// Turns one vector of rows' logits into weights, in place.
  void weigh(const KeyList& keys, const Value& first_row, const Value& lane, const Value& begin, const Value& end,
             const Value& partial) const {
    const Value r = first_row + lane;
    const Value previous = (maxima_ + r).load(lanes());
    const Value maximum = score_rows(keys, first_row, lane, begin, end, partial);
    const Value correction = softmax_.correction(previous, maximum);
    Variable sum = kernel_.variable(splat(0));
    kernel_.loop(begin, end, 1, [&](const Value& key) {
      const Pointer slot = score_slot(lane, key);
      const Value weight = softmax_.weight(slot.load(lanes()), maximum, r);
      slot.store(weight);
      sum = sum + weight;
    });
    (maxima_ + r).store(maximum);
    (sums_ + r).store(fma((sums_ + r).load(lanes()), correction, sum));
    (corrections_ + lane).store(correction);
  }

  /// Between its blocks, it prefetches this panel's share of the upcoming keys, a row at a time.
  void multiply_values(const Value& first_row, const Value& begin, const Value& end, const KeyList& upcoming,
                       const Value& first_fetched, const Value& last_fetched) const {
    const Pointer outputs = outputs_ + first_row * value_columns_;
    const Value fetched_per_block = ceil_div(max(last_fetched - first_fetched, 0), value_columns_ / blocking_.columns);
    Variable fetched = kernel_.variable(first_fetched);
    kernel_.loop(0, value_columns_, blocking_.columns, [&](const Value& d) {
      const Value stop = min(fetched + fetched_per_block, last_fetched);
      kernel_.loop(fetched, stop, 1, [&](const Value& key) { walk_.prefetch(upcoming, key, kv_head()); });
      fetched = stop;

      const Pointer sums = outputs + d * blocking_.panel_rows;
      Block block;
      for_block(sums, [&](std::size_t, int vector, const Pointer& at) {
        const Value correction = (corrections_ + vector * lanes()).load(lanes());
        block.push_back(kernel_.variable(at.load(lanes()) * correction));
      });
      kernel_.loop(begin, end, 1, [&](const Value& key) {
        add_outer_product(block, scores_ + key * blocking_.panel_rows, values_ + d + key * value_pitch_, 1);
      });
      for_block(sums, [&](std::size_t i, int, const Pointer& at) { at.store(block[i]); });
    });
  }

  Kernel& kernel_;
  const WorkItem& item_;
  const KeyWalk& walk_;
  Softmax softmax_;
  Blocking blocking_;
  int depth_;
  int value_columns_;
  int key_pitch_;
  int value_pitch_;
  Pointer queries_, outputs_, maxima_, sums_;
  Pointer keys_, values_, scores_, corrections_;
  std::vector<Expr> row_terms_;  ///< What `score` and `mask` need of a row, computed once.
  Pointer row_term_values_;
};

class BlockedFamily final : public Family {
 public:
  std::string_view name() const override { return "blocked"; }

  std::string objection(const Request& request) const override { return frame_objection(request.problem); }

  std::vector<Knob> knobs(const Request& request) const override {
    const bool decode = request.phase == Phase::decode || request.problem.modes().sparse;
    return {{"tile_q", decode ? std::vector{16, 32, 64, 128} : std::vector{48, 96, 192, 288, 384}, 4096},
            {"tile_k", {32, 48, 64, 96, 128}, 4096},
            {"panel", decode ? std::vector{1, 2, 3, 4} : std::vector{2, 3, 4}, 4},
            {"split", decode ? std::vector{2, 4, 8} : std::vector{2}, 64}};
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
    const double spill = std::max(1.0, std::pow(elements * (rows + blocking.tile_keys) / second_level_floats, 0.2));
    const double off_default = std::abs(std::log2(config["split"] / 4.0)) * 1e-3;
    return (vectors * fma_cycles * spare_lanes * spare_columns + packing + rescaling) * spill * (1 + off_default);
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
