#include "generator/cpu/products.h"

namespace attnjit::cpu {
namespace {

/// Packing prefetches once more: rows a power of two apart push each other out of the second-level cache.
constexpr int keys_ahead = 4;
/// The loop's own instructions count when another thread shares the core.
constexpr int unrolled_keys = 4;

/// An odd number of cache lines, so that a column spreads over all sets of the cache.
int pitch_of(int words) {
  constexpr int words_per_line = cache_line / 4;
  return static_cast<int>((attnjit::ceil_div(words, words_per_line) + 1) | 1) * words_per_line;
}

}  // namespace

Products::Products(Kernel& kernel, const WorkItem& item, const KeyWalk& walk, const Blocking& blocking)
    : kernel_(&kernel),
      item_(&item),
      walk_(&walk),
      blocking_(blocking),
      values_apart_(kernel.problem().has("v") || blocking.paired()),
      key_pitch_(pitch_of(blocking.depth)),
      value_pitch_(values_apart_ ? pitch_of(blocking.value_columns) : key_pitch_),
      keys_(kernel.local(Scalar::f32, std::int64_t{blocking.tile_keys + blocking.columns} * key_pitch_)),
      values_(values_apart_ ? kernel.local(Scalar::f32, std::int64_t{blocking.tile_keys} * value_pitch_) : keys_) {}

void Products::pack(const KeyList& keys, bool with_values) const {
  if (blocking_.paired()) {
    pack_pairs(keys, with_values);
    return;
  }
  const Scope head = item_->scope.with(Var::h, item_->first_head);
  kernel_->loop(keys.count, [&](const Value& key) {
    walk_->prefetch(keys, min(key + keys_ahead, keys.count - 1));
    const auto convert = [&](const Cache& cache, const Pointer& target) {
      const Pointer row = cache.row(keys, key, item_->first_kv_head);
      const Scope scope = walk_->scope_of(cache, head, keys, key);
      kernel_->for_vectors(cache.dim, [&](const Value& d, int lanes) {
        const Value values = cache.load(scope, row, d, lanes);
        (target + d).store(cache.row_scale.is(1) ? values : values * scope(cache.row_scale));
      });
      return target + cache.dim;
    };
    Pointer target = keys_ + key * key_pitch_;
    for (const Cache& cache : walk_->key_caches()) target = convert(cache, target);
    if (with_values && values_apart_) convert(walk_->value_cache(), values_ + key * value_pitch_);
  });
}

/// A pair holds two terms of one sum: neighbouring elements of a key, but the same element of two values.
void Products::pack_pairs(const KeyList& keys, bool with_values) const {
  const auto row_of = [&](const Cache& cache, const Value& key) { return cache.row(keys, key, item_->first_kv_head); };
  kernel_->loop(keys.count, [&](const Value& key) {
    Pointer target = keys_ + key * key_pitch_;
    for (const Cache& cache : walk_->key_caches()) {
      cache.layout.copy_pairs(target, row_of(cache, key), cache.dim);
      target = target + cache.dim / 2;
    }
  });
  if (!with_values) return;
  const Cache& cache = walk_->value_cache();
  kernel_->loop(0, keys.count, 2, [&](const Value& key) {
    const Pointer first = row_of(cache, key);
    const Pointer second = row_of(cache, key + 1);
    const Pointer target = values_ + key * (value_pitch_ / 2);
    kernel_->for_vectors(cache.dim, [&](const Value& d, int lanes) {
      const Value low = cache.layout.load_bits(first, d, lanes);
      const Value pairs = pair_of(low, cache.layout.load_bits(second, d, lanes));
      (target + d).store(pairs);
    });
  });
}

void Products::multiply_keys(const Pointer& queries, const Pointer& scores, const Value& begin, const Value& end,
                             const Errands& errands) const {
  const int unroll = largest_divisor(blocking_.depth, 2);
  for_blocks(begin, end, errands, [&](const Value& key) {
    const Pointer keys = keys_ + key * key_pitch_;
    Block block;
    for (int i = 0; i < blocking_.columns * blocking_.vectors; ++i)
      block.push_back(kernel_->variable(kernel_->constant(0, Scalar::f32, kernel_->lanes())));
    kernel_->loop(0, blocking_.depth, unroll, [&](const Value& d) {
      const Pointer rows = queries + d * blocking_.panel_rows;
      for (int i = 0; i < unroll; ++i)
        add_outer_product(block, rows + i * blocking_.panel_rows, keys + d + i, key_pitch_);
    });
    store(block, scores + key * blocking_.panel_rows);
  });
}

void Products::multiply_values(const Pointer& weights, const Pointer& corrections, const Pointer& outputs,
                               const Value& begin, const Value& end, const Errands& errands) const {
  const int lanes = kernel_->lanes();
  for_blocks(kernel_->constant(0, Scalar::i64), blocking_.value_columns, errands, [&](const Value& d) {
    const Pointer sums = outputs + d * blocking_.panel_rows;
    Block block;
    for (int i = 0; i < blocking_.columns * blocking_.vectors; ++i) {
      const Value correction = (corrections + i % blocking_.vectors * lanes).load(lanes);
      block.push_back(kernel_->variable((sums + i * lanes).load(lanes) * correction));
    }
    const auto add_keys = [&](const Value& first, const Value& last, int unroll) {
      kernel_->loop(first, last, unroll * blocking_.per_word, [&](const Value& key) {
        const Pointer rows = weights + key * blocking_.panel_rows;
        const Pointer values = values_ + d + key * (value_pitch_ / blocking_.per_word);
        for (int i = 0; i < unroll; ++i)
          add_outer_product(block, rows + i * blocking_.per_word * blocking_.panel_rows, values + i * value_pitch_, 1);
      });
    };
    const Value rest = end - (end - begin) % (unrolled_keys * blocking_.per_word);
    add_keys(begin, rest, unrolled_keys);
    add_keys(rest, end, 1);
    store(block, sums);
  });
}

void Products::for_blocks(const Value& begin, const Value& end, const Errands& errands,
                          const std::function<void(const Value&)>& body) const {
  const Value share = ceil_div(max(errands.last - errands.first, 0) * blocking_.columns, end - begin);
  Variable next = kernel_->variable(errands.first);
  kernel_->loop(begin, end, blocking_.columns, [&](const Value& column) {
    const Value stop = min(next + share, errands.last);
    kernel_->loop(next, stop, 1, errands.run);
    next = stop;
    body(column);
  });
}

/// Of a panel's worth of `rows` and a block's worth of `words`, which lie `pitch` apart.
void Products::add_outer_product(Block& block, const Pointer& rows, const Pointer& words, int pitch) const {
  const int lanes = kernel_->lanes();
  std::vector<Value> vectors;
  for (int vector = 0; vector < blocking_.vectors; ++vector) vectors.push_back((rows + vector * lanes).load(lanes));
  auto sum = block.begin();
  for (int column = 0; column < blocking_.columns; ++column) {
    const Value word = words[column * pitch].broadcast(lanes);
    for (const Value& vector : vectors) {
      *sum = multiply_add(*kernel_, blocking_.per_word, word, vector, *sum);
      ++sum;
    }
  }
}

void Products::store(const Block& block, const Pointer& columns) const {
  int vector = 0;
  for (const Variable& sums : block) (columns + vector++ * kernel_->lanes()).store(sums);
}

}  // namespace attnjit::cpu
