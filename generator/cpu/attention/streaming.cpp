// A head's elements lie in the lanes, and keys and values are read straight from the cache, once for all the rows that
// share them under GQA. A work item may span several KV heads. It takes a short run of keys through all of them before
// the next run, and so reads memory nearly in order, while it prefetches that next run.

#include <algorithm>
#include <bit>
#include <cmath>

#include "generator/cpu/attention/attention.h"
#include "generator/cpu/attention/queries.h"
#include "generator/cpu/families.h"
#include "generator/cpu/products/in_place.h"

namespace attnjit::cpu {
namespace {

constexpr int prefetched_streams = 2;

struct Streams : AttentionShape {
  Streams(const Request& request, const Config& config)
      : AttentionShape(request, config),
        run(std::min(config["run"], request.target.lanes)),
        products(Products::of(config)),
        group(tile.heads) {
    const Geometry& geometry = request.problem.geometry;
    const int sums = request.target.registers / 2;
    if (group == geometry.group() && !request.problem.modes().sparse)
      kv_heads = largest_divisor(geometry.kv_heads, config["kv_heads"]);
    tile.heads *= kv_heads;
    block_heads =
        largest_divisor(group, sums / 2) > 1 ? largest_divisor(group, sums / 2) : largest_divisor(group, sums);
    block_tokens = std::clamp(sums / 2 / block_heads, 1, tile.tokens);
  }

  int run;
  const Products& products;  ///< Of ABt. AB is always f32.
  int group;                 ///< Query heads of each KV head in a work item.
  int kv_heads = 1;          ///< In a work item.
  int block_heads = 1;       ///< Of one KV head, in a register block.
  int block_tokens = 1;      ///< In a register block, while that many are left.
};

class StreamingAlgorithm final : public TileAlgorithm {
 public:
  StreamingAlgorithm(Kernel& kernel, const WorkItem& item, const KeyWalk& walk, OnlineSoftmax softmax,
                     const Streams& streams)
      : TileAlgorithm(kernel, item, walk, std::move(softmax)),
        streams_(streams),
        in_place_(kernel, streams.products, streams.run),
        query_pitch_(kernel.whole_vectors(streams.products.words(dot_length(kernel.problem().geometry)))),
        output_pitch_(kernel.whole_vectors(kernel.problem().geometry.value_dim)),
        score_pitch_(kernel.whole_vectors(streams.tile_keys)),
        queries_(kernel.floats(streams.tile.rows(), query_pitch_)),
        outputs_(kernel.floats(streams.tile.rows(), output_pitch_)),
        row_max_(kernel.floats(streams.tile.rows(), 1)),
        row_sum_(kernel.floats(streams.tile.rows(), kernel.lanes())),
        scores_(kernel.floats(streams.tile.rows(), score_pitch_)) {}

  void begin() override {
    kernel_.loop(item_.rows, [&](const Value& r) {
      pack_query(kernel_, streams_.products, item_, item_.row(r), queries_ + r * query_pitch_);
      (row_max_ + r).store(OnlineSoftmax::initial_row_max());
      (row_sum_ + r * lanes()).store(kernel_.splat(0));
    });
    kernel_.clear(outputs_, item_.rows * output_pitch_);
  }

  void accumulate(const KeyList& keys, const KeyList& upcoming) override {
    const Value partial = is_partial(keys);
    walk_.prefetch_pages(upcoming);
    for_blocks(keys, upcoming, &StreamingAlgorithm::multiply_abt);
    for_rows([&](const Value& r) { online_softmax(keys, r, scores_ + r * score_pitch_, partial); });
    for_blocks(keys, upcoming, &StreamingAlgorithm::multiply_ab);
  }

  void score(const KeyList& keys, const KeyList& upcoming, const ScoreVisitor& visit) override {
    const Value partial = is_partial(keys);
    for_blocks(keys, upcoming, &StreamingAlgorithm::multiply_abt);
    for_rows([&](const Value& r) {
      const Pointer scores = scores_ + r * score_pitch_;
      score_row(keys, r, scores, partial);
      visit(r, scores);
    });
  }

  void for_sums(const std::function<void(const RunningSums&)>& visit) override {
    kernel_.loop(item_.rows, [&](const Value& r) {
      visit({row_max_[r].broadcast(lanes()), row_sum_ + r * lanes(), outputs_ + r * output_pitch_,
             output_pitch_ / lanes(), lanes()});
    });
  }

  void store(const Value& r, const RowStates& states) override {
    states.row_max.store(kernel_.splat(0));
    states.row_sum.store(kernel_.splat(1));
    kernel_.loop(min(item_.rows - r, lanes()), [&](const Value& i) {
      (states.row_max + i).store(row_max_[r + i]);
      (states.row_sum + i).store(reduce((row_sum_ + (r + i) * lanes()).load(lanes()), operator+));
      kernel_.loop(0, output_pitch_, lanes(), [&](const Value& d) {
        (states.weighted_values(i) + d).store((outputs_ + (r + i) * output_pitch_ + d).load(lanes()));
      });
    });
  }

 private:
  /// The rows of a register block, which share a KV head, and one run of keys.
  struct Block {
    Value first_row;
    int tokens;
    Value kv_head;
    Value kv_index;  ///< Of the KV head within the work item.
    Scope scope;
    Value first_key;  ///< In the tile's list.
    const KeyList& keys;
    const KeyList& next_keys;
  };

  Value is_partial(const KeyList& keys) const {
    return walk_.classify(item_.queries, keys, {0, keys.count}) < int{TileWalk::full};
  }

  /// The tile's tokens that are not padding.
  Span tokens() const { return {item_.queries.lo - item_.first_query, item_.queries.hi + 1 - item_.first_query}; }

  void for_rows(const std::function<void(const Value& r)>& body) const {
    const auto [begin, end] = tokens();
    kernel_.loop(begin * item_.tile.heads, end * item_.tile.heads, 1, body);
  }

  /// The spare keys of the last run repeat the first key, and get no weight.
  void for_blocks(const KeyList& keys, const KeyList& upcoming,
                  void (StreamingAlgorithm::*multiply)(const Block&) const) const {
    const Span all = tokens();
    const Value rest = all.end - (all.end - all.begin) % streams_.block_tokens;
    kernel_.loop(0, keys.count, streams_.run, [&](const Value& key) {
      const Value next = key + streams_.run;
      const Value next_tokens = select(next < keys.count, (keys.tokens + next).address(), upcoming.tokens.address());
      const KeyList run{streams_.run, keys.k_idx + key, keys.tokens + key, keys.capacity};
      const KeyList next_run{streams_.run, {}, {next_tokens, Scalar::ptr}, keys.capacity};
      kernel_.loop(0, item_.tile.heads, streams_.block_heads, [&](const Value& member) {
        const Value head = item_.first_head + member;
        const Value kv_head = head / kernel_.problem().geometry.group();
        const Value kv_index = member / streams_.group;
        const Scope scope = item_.scope.with(Var::h, head);
        const auto cover = [&](const Value& begin, const Value& end, int tokens) {
          kernel_.loop(begin, end, tokens, [&](const Value& token) {
            (this->*multiply)(
                {token * item_.tile.heads + member, tokens, kv_head, kv_index, scope, key, run, next_run});
          });
        };
        cover(all.begin, rest, streams_.block_tokens);
        if (streams_.block_tokens > 1) cover(rest, all.end, 1);
      });
    });
  }

  BlockRows rows_of(const Block& block, const Pointer& array, int pitch) const {
    BlockRows rows{array + block.first_row * pitch, {}};
    for (int token = 0; token < block.tokens; ++token) {
      for (int head = 0; head < streams_.block_heads; ++head)
        rows.offsets.push_back((token * item_.tile.heads + head) * pitch);
    }
    return rows;
  }

  StoredRun run_of(const Block& block, const Cache& cache) const {
    return {[&](const Value& key) { return walk_.row(cache, block.keys, key, block.kv_head, block.scope); }, cache.dim,
            [&](const Value& which) { prefetch(block, cache, which); }};
  }

  /// Each of a KV head's `run` calls prefetches one row's worth of the next run. Together they cover it as a few
  /// sequential streams, which the hardware prefetcher follows with more misses in flight than software can have.
  void prefetch(const Block& block, const Cache& cache, const Value& which) const {
    // That order takes a division for each call, which costs more than it gains unless it is a shift.
    if (!std::has_single_bit(static_cast<unsigned>(streams_.kv_heads)))
      return cache.layout.prefetch(block.next_keys.address(cache, which, block.kv_head), cache.dim);
    const int count = std::min(streams_.run, prefetched_streams);
    const Value call = block.kv_index * streams_.run + which;
    const Value kv_head = block.kv_head - block.kv_index + call / count % streams_.kv_heads;
    const Value key = call / (count * streams_.kv_heads);
    for (int stream = 0; stream < count; ++stream) {
      const Pointer row = block.next_keys.address(cache, key + stream * (streams_.run / count), kv_head);
      cache.layout.prefetch(row, cache.dim, call % count, count);
    }
  }

  /// The logits Q·Kᵀ.
  void multiply_abt(const Block& block) const {
    std::vector<StoredRun> parts;
    for (const Cache& cache : walk_.key_caches()) parts.push_back(run_of(block, cache));
    in_place_.multiply_abt(rows_of(block, queries_, query_pitch_), parts,
                           rows_of(block, scores_ + block.first_key, score_pitch_));
  }

  /// Adds P·V to the outputs.
  void multiply_ab(const Block& block) const {
    StoredRun values = run_of(block, walk_.value_cache());
    if (kernel_.problem().modes().value_is_key) values.prefetch = nullptr;
    in_place_.add_ab(rows_of(block, scores_ + block.first_key, score_pitch_), values,
                     rows_of(block, outputs_, output_pitch_));
  }

  /// Turns one row's logits into scores, in place, and returns the largest in each lane.
  Value score_row(const KeyList& keys, const Value& r, const Pointer& scores, const Value& partial) const {
    const Hooks& hooks = kernel_.hooks();
    Scope row = item_.row(r).scope;
    row.hoist(owned_terms(Along::keys, {hooks.score, hooks.mask}));
    const Value scale = streams_.products.deferred_scale(row, hooks.scale);
    Variable maxima = kernel_.variable(row_max_[r].broadcast(lanes()));
    const auto score_all = [&](bool masked) {
      kernel_.loop(0, keys.count, lanes(), [&](const Value& key) {
        const Scope pair = row.with(Var::k_idx, (keys.k_idx + key).load(lanes()));
        const Value listed = keys.holds(key, lanes());
        const Value score =
            select(listed, softmax_.score(pair, (scores + key).load(lanes()) * scale, masked), softmax_.hidden());
        (scores + key).store(score);
        maxima = max(score, maxima);
      });
    };
    kernel_.when(partial, [&] { score_all(true); }, [&] { score_all(false); });
    return maxima;
  }

  /// Turns one row's logits into weights, in place. The row's sum stays a vector until the end.
  void online_softmax(const KeyList& keys, const Value& r, const Pointer& scores, const Value& partial) const {
    const Value previous = row_max_[r];
    const Value row_max = reduce(score_row(keys, r, scores, partial), max);
    const Pointer row_sums = row_sum_ + r * lanes();
    kernel_.when(row_max > previous, [&] {
      const Value rescale = softmax_.rescale(previous, row_max);
      const auto rescaled = [&](const Value& sums) { return sums * rescale; };
      (row_max_ + r).store(row_max);
      row_sums.update(lanes(), rescaled);
      kernel_.loop(0, output_pitch_, lanes(),
                   [&](const Value& d) { (outputs_ + r * output_pitch_ + d).update(lanes(), rescaled); });
    });
    Variable sums = kernel_.variable(row_sums.load(lanes()));
    Scope row = softmax_.has_dropout() ? item_.row(r).scope : item_.scope;
    row.hoist(owned_terms(Along::keys, {kernel_.hooks().kept}));
    kernel_.loop(0, keys.count, lanes(), [&](const Value& key) {
      Value weights = softmax_.weight((scores + key).load(lanes()), row_max, r);
      sums = sums + weights;
      if (softmax_.has_dropout())
        weights = softmax_.after_dropout(row.with(Var::k_idx, (keys.k_idx + key).load(lanes())), weights);
      (scores + key).store(weights);
    });
    row_sums.store(sums);
  }

  Streams streams_;
  InPlaceProducts in_place_;
  int query_pitch_, output_pitch_, score_pitch_;
  Pointer queries_, outputs_, row_max_, row_sum_, scores_;
};

class StreamingFamily final : public AttentionFamily<Streams, StreamingAlgorithm> {
 public:
  std::string_view name() const override { return "streaming"; }

  std::vector<Knob> knobs(const Request& request) const override {
    const Modes& modes = request.problem.modes();
    // Sparse heads read different keys, and sparsemax has only its heads to share among the threads.
    const int most_heads =
        modes.sparse || modes.normalize == Normalize::sparsemax ? 1 : request.problem.geometry.kv_heads;
    std::vector<int> kv_heads = {1};
    for (const int limit : {2, 4, 8, 32}) {
      if (largest_divisor(most_heads, limit) > kv_heads.back()) kv_heads.push_back(largest_divisor(most_heads, limit));
    }
    const bool decode = request.phase == Phase::decode || modes.sparse;
    const auto swept = [&](const std::vector<int>& values) { return decode ? values : std::vector{values.back()}; };
    return Products::with_knob(request, {{"tile_q", {16}, 256},
                                         {"tile_k", swept({32, 128, 64}), 4096},
                                         {"kv_heads", swept(kv_heads), 256},
                                         {"run", swept({4, 8}), 16},
                                         {"split", swept({2, 4, 16, 8}), 64}});
  }

  std::string config_objection(const Request& /*request*/, const Config& config) const override {
    return power_of_two_objection(config, {"run"});
  }

  /// Cycles for one row and one key.
  double cost(const Request& request, const Config& config) const override {
    const Streams streams(request, config);
    const Geometry& geometry = request.problem.geometry;
    const auto vectors_of = [&](int elements) {
      return static_cast<double>(attnjit::ceil_div(elements, request.target.lanes));
    };
    const double vectors =
        vectors_of(dot_length(geometry)) / streams.products.speed(request.target) + vectors_of(geometry.value_dim);
    const double arithmetic = vectors * (0.65 + 0.5 / streams.block_heads + 0.25 / streams.run) +
                              40.0 / streams.tile_keys + streams.tile_keys / 100.0;
    // Memory is fastest where whole tokens are read in order, and a run of them fits the first-level cache.
    constexpr int l1_bytes = 32 * 1024;
    const double skipped_heads = 1 - static_cast<double>(streams.kv_heads) / geometry.kv_heads;
    const int run_bytes = streams.run * streams.kv_heads * stored_bytes(request.problem.k_format, geometry.head_dim);
    const double memory = vectors / streams.group * (0.3 * skipped_heads + (run_bytes > l1_bytes ? 0.05 : 0));
    const double off_default = std::abs(std::log2(config["split"] / 8.0)) * 1e-3;
    return (arithmetic + memory) * (1 + off_default);
  }
};

}  // namespace

const Family& streaming_family() {
  static const StreamingFamily family;
  return family;
}

}  // namespace attnjit::cpu
