// `kind = weights`: one pass over a row's keys finds what normalises them, and a second writes the weights.

#include "generator/cpu/attention/attention.h"
#include "generator/cpu/attention/sparsemax.h"
#include "generator/cpu/attention/summarise.h"
#include "generator/cpu/numerics.h"
#include "generator/kernel/weight_strands.h"

namespace attnjit::cpu {
namespace {

/// A row along the keys, in an output or among the sums.
struct KeyRow {
  Pointer first;
  Value stride;

  Pointer at(const Value& k_idx) const { return first + k_idx * stride; }
};

KeyRow output_row(Kernel& kernel, std::string_view name, const Value& b, const Value& token, const Value& head) {
  const int index = kernel.problem().index_of(name);
  std::vector<Value> position;
  for (const Axis& axis : kernel.problem().operand(index).axes) {
    if (axis.role != Axis::Role::other)
      position.push_back(axis.role == Axis::Role::outer ? b : axis.role == Axis::Role::token ? token : head);
  }
  return {kernel.element(index, position), kernel.size(kernel.access(index).strides.back())};
}

/// Covers `count` elements with whole vectors if `are_contiguous`, and the rest one by one.
void for_elements(Kernel& kernel, const Value& count, const Value& are_contiguous,
                  const std::function<void(const Value& first, int lanes)>& body) {
  const Value in_vectors = select(are_contiguous, count - count % kernel.lanes(), 0);
  kernel.loop(0, in_vectors, kernel.lanes(), [&](const Value& i) { body(i, kernel.lanes()); });
  kernel.loop(in_vectors, count, 1, [&](const Value& i) { body(i, 1); });
}

void clear(Kernel& kernel, const KeyRow& row, const Value& count) {
  for_elements(kernel, count, equal(row.stride, 1),
               [&](const Value& i, int lanes) { row.at(i).store(kernel.constant(0, row.first.element(), lanes)); });
}

class RowWeights {
 public:
  /// `sums` has a row for each of the item's heads.
  RowWeights(Kernel& kernel, const WorkItem& item, const AttentionShape& shape, const AlgorithmFactory& make_algorithm,
             Pointer sums)
      : kernel_(kernel),
        item_(item),
        normalize_(kernel.problem().modes().normalize),
        walk_(kernel, item, shape.tile_keys),
        thresholds_(normalize_ == Normalize::sparsemax ? reserve_thresholds(kernel, item) : Thresholds()),
        softmax_(kernel, thresholds_),
        algorithm_(make_algorithm(kernel, item, walk_, softmax_)),
        row_max_(kernel.floats(item.tile.rows(), 1)),
        row_sum_(kernel.floats(item.tile.rows(), 1)),
        sums_(std::move(sums)) {}

  void run() {
    algorithm_->begin();
    kernel_.loop(item_.rows, [&](const Value& r) {
      (row_max_ + r).store(OnlineSoftmax::initial_row_max());
      (row_sum_ + r).store(normalize_ == Normalize::none ? 1 : 0);
      if (gives("weights")) clear(kernel_, weights_of(item_.row(r)), kernel_.size(Symbol::keys));
    });
    if (normalize_ == Normalize::sparsemax) find_thresholds(kernel_, item_, walk_, *algorithm_, thresholds_);
    if (normalize_ != Normalize::none) for_scores(&RowWeights::add_to_sum);
    if (kernel_.hooks().sink) kernel_.loop(item_.rows, [&](const Value& r) { add_sink(r); });
    for_scores(&RowWeights::write);
  }

 private:
  int lanes() const { return kernel_.lanes(); }
  bool gives(std::string_view output) const { return kernel_.problem().gives(output); }
  KeyRow weights_of(const Row& row) const { return output_row(kernel_, "weights", item_.b, row.token, row.head); }

  void for_scores(void (RowWeights::*visit)(const KeyList&, const Value&, const Pointer&) const) {
    const auto score_tile = [&](const KeyList& keys, const KeyList& upcoming) {
      algorithm_->score(keys, upcoming, [&](const Value& r, const Pointer& scores) {
        kernel_.when(item_.row(r).active, [&] { (this->*visit)(keys, r, scores); });
      });
    };
    walk_.walk(kernel_.constant(0, Scalar::i64), kernel_.constant(1, Scalar::i64), score_tile);
  }

  /// Raises the row max to cover `largest`, and adds the weights that `sum` gives relative to it.
  void raise(const Value& r, const Value& largest, const std::function<Value(const Value& row_max)>& sum) const {
    const Value row_max = max(largest, row_max_[r]);
    (row_sum_ + r).store(fma(row_sum_[r], softmax_.rescale(row_max_[r], row_max), sum(row_max)));
    (row_max_ + r).store(row_max);
  }

  void add_to_sum(const KeyList& keys, const Value& r, const Pointer& scores) const {
    Variable maxima = kernel_.variable(kernel_.splat(-infinity));
    kernel_.loop(0, keys.count, lanes(), [&](const Value& key) { maxima = max((scores + key).load(lanes()), maxima); });
    raise(r, reduce(maxima, max), [&](const Value& row_max) {
      Variable sums = kernel_.variable(kernel_.splat(0));
      kernel_.loop(0, keys.count, lanes(),
                   [&](const Value& key) { sums = sums + softmax_.weight((scores + key).load(lanes()), row_max, r); });
      return reduce(sums, operator+);
    });
  }

  void add_sink(const Value& r) const {
    const Value sink = item_.row(r).scope(kernel_.hooks().sink);
    raise(r, sink, [&](const Value& row_max) { return softmax_.weight(sink, row_max, r); });
  }

  void write(const KeyList& keys, const Value& r, const Pointer& scores) const {
    const Problem& problem = kernel_.problem();
    Row row = item_.row(r);
    row.scope.hoist(owned_terms(Along::keys, {kernel_.hooks().kept}));
    const Value factor = row.scope(kernel_.hooks().kept_scale) / row_sum_[r];
    kernel_.loop(0, keys.count, lanes(), [&](const Value& key) {
      (scores + key).update(lanes(), [&](const Value& score) {
        const Value weight = softmax_.weight(score, row_max_[r], r) * factor;
        const Scope pair = row.scope.with(Var::k_idx, (keys.k_idx + key).load(lanes()));
        return softmax_.after_dropout(pair, select(equal(score, softmax_.hidden()), 0, weight));
      });
    });
    if (gives("weights")) {
      scatter(keys, weights_of(row), [&](const Pointer& target, const Value& key, int width) {
        target.store(round_to(problem.out_format, (scores + key).load(width)));
      });
    }
    if (!gives("key_totals")) return;
    const KeyRow sums{sums_ + (row.head - item_.first_head) * kernel_.size(Symbol::keys),
                      kernel_.constant(1, Scalar::i64)};
    scatter(keys, sums, [&](const Pointer& target, const Value& key, int width) {
      target.store(target.load(width) + (scores + key).load(width));
    });
  }

  /// Visits the places in `row` of those of the listed keys that it has room for.
  void scatter(const KeyList& keys, const KeyRow& row,
               const std::function<void(const Pointer& target, const Value& key, int width)>& visit) const {
    const auto k_idx = [&](const Value& key) { return keys.k_idx[key].to(Scalar::i64); };
    const Value room = kernel_.size(Symbol::keys);
    const Value last = k_idx(max(keys.count - 1, 0));
    const Value is_run = kernel_.problem().modes().sparse
                             ? kernel_.constant(0, Scalar::i1)
                             : equal(last - k_idx(kernel_.constant(0, Scalar::i64)) + 1, keys.count) & (last < room);
    for_elements(kernel_, keys.count, is_run & equal(row.stride, 1), [&](const Value& key, int width) {
      kernel_.when(k_idx(key) < room, [&] { visit(row.at(k_idx(key)), key, width); });
    });
  }

  Kernel& kernel_;
  const WorkItem& item_;
  Normalize normalize_;
  KeyWalk walk_;
  Thresholds thresholds_;
  OnlineSoftmax softmax_;
  std::unique_ptr<TileAlgorithm> algorithm_;
  Pointer row_max_, row_sum_, sums_;
};

void add_totals_step(Context& context, const WeightStrands& strands) {
  const int heads = context.problem.geometry.heads;
  Kernel::add_step(context, "key_totals", Size(Symbol::batch) * heads, [&](Kernel& kernel, const Value& index) {
    const Value b = index / heads;
    const Value head = index % heads;
    const Value keys = kernel.size(Symbol::keys);
    const Value count = kernel.own_size("strands", strands.count);
    const Pointer sums = kernel.workspace(strands.sums, Scalar::f32) + (b * count * heads + head) * keys;
    const KeyRow totals = output_row(kernel, "key_totals", b, {}, head);
    for_elements(kernel, keys, equal(totals.stride, 1), [&](const Value& key, int lanes) {
      Variable total = kernel.variable(kernel.constant(0, Scalar::f32, lanes));
      kernel.loop(count,
                  [&](const Value& strand) { total = total + (sums + strand * heads * keys + key).load(lanes); });
      totals.at(key).store(total);
    });
  });
}

}  // namespace

Program build_weights(const Request& request, const std::string& name, const AttentionShape& shape,
                      const AlgorithmFactory& make_algorithm) {
  Context context(request, {shape.tile.heads, shape.classified_tokens, shape.tile_keys});
  const Tiling tiling(request.problem, shape.tile);
  const WeightStrands strands(request, tiling, request.target.workers * shape.items_per_worker, context.program);
  const bool has_totals = request.problem.gives("key_totals");
  add_summary_steps(context);
  Kernel::add_step(context, name, strands.items, [&](Kernel& kernel, const Value& index) {
    const Value count = kernel.own_size("strands", strands.count);
    const Value b = index / tiling.head_tiles / count;
    const Value sums_size = kernel.size(Symbol::keys) * shape.tile.heads;
    const Pointer sums = kernel.workspace(strands.sums, Scalar::f32) + index * sums_size;
    if (has_totals) clear(kernel, {sums, kernel.constant(1, Scalar::i64)}, sums_size);
    const Scope sequence = Scope(kernel).with(Var::b, b);
    const Value span = sequence.index(kernel.hooks().span_end) - sequence.index(kernel.hooks().span_begin);
    Variable number = kernel.variable(index / tiling.head_tiles % count);
    const auto weigh_tile = [&] {
      WorkItem::open(kernel, shape.tile, b, number, index % tiling.head_tiles * shape.tile.heads,
                     [&](const WorkItem& item) { RowWeights(kernel, item, shape, make_algorithm, sums).run(); });
      number = number + count;
    };
    kernel.loop_while([&] { return number * shape.tile.tokens < span; }, weigh_tile);
  });
  if (has_totals) add_totals_step(context, strands);
  return std::move(context.program);
}

}  // namespace attnjit::cpu
