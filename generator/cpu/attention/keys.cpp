#include "generator/cpu/attention/keys.h"

#include <numeric>

namespace attnjit::cpu {
namespace {

constexpr int most_caches = 3;

/// The rows of a sparse work item differ only by head. Unless the mask does too, hidden keys are not even listed.
bool masks_list(const Hooks& hooks) { return !hooks.mask.depends_on(uses(Var::h)); }

/// Listing the slots saves each head a look-up in the page table when it reads a key's scale.
bool lists_slots(const Hooks& hooks) {
  return hooks.k_scale.depends_on(uses(Var::k_idx)) || hooks.v_scale.depends_on(uses(Var::k_idx));
}

/// A token's scales are stored apart from its rows, and would be a cache miss of their own.
void prefetch_scales(const Hooks& hooks, const Scope& key) {
  for (const Expr node : schedule({hooks.k_scale, hooks.v_scale})) {
    if (node->op == Op::load && node->type == Type::real && node.depends_on(uses(Var::k_idx)))
      key.with(Var::d, 0).address(node).prefetch();
  }
}

}  // namespace

KeyWalk::KeyWalk(Kernel& kernel, const WorkItem& item, int tile_keys)
    : kernel_(kernel),
      hooks_(kernel.hooks()),
      item_(item),
      tile_keys_(tile_keys),
      value_cache_{RowLayout(kernel, kernel.problem().has("v") ? "v" : "k", kernel.problem().v_format),
                   kernel.problem().geometry.value_dim, hooks_.v_scale, kernel.problem().has("v") ? 1 : 0} {
  const Problem& problem = kernel.problem();
  key_caches_.push_back({RowLayout(kernel, "k", problem.k_format), problem.geometry.head_dim, hooks_.k_scale, 0});
  if (problem.geometry.pe_dim > 0)
    key_caches_.push_back(
        {RowLayout(kernel, "k_pe", problem.dtype), problem.geometry.pe_dim, hooks_.graph->real(1), 2});
  distinct_caches_ = key_caches_;
  if (problem.has("v")) distinct_caches_.push_back(value_cache_);
  if (problem.modes().sparse) return;
  const Range heads{item.first_head, item.first_head + (item.tile.heads - 1)};
  tiles_.emplace(kernel, Along::keys, item.scope, heads, item.queries, tile_keys);
}

Value KeyWalk::classify(const Range& queries, const KeyList& keys, const Span& places) const {
  if (!tiles_) return kernel_.constant(masks_list(hooks_) ? TileWalk::full : TileWalk::partial, Scalar::i64);
  const Value last = keys.k_idx[places.end - 1];
  return tiles_->classify(queries, {keys.k_idx[places.begin], last});
}

void KeyWalk::trim(const Range& queries, const KeyList& keys, Variable& begin, Variable& end) const {
  constexpr int step = 8;
  const auto can_drop = [&](const Value& first, const Value& last) {
    return (end - begin > step) & equal(classify(queries, keys, {first, last}), int{TileWalk::empty});
  };
  const auto last_step = [&] { return (end - 1) / step * step; };
  kernel_.loop_while([&] { return can_drop(begin, min(begin + step, end)); }, [&] { begin = begin + step; });
  kernel_.loop_while([&] { return can_drop(last_step(), end); }, [&] { end = last_step(); });
}

std::vector<RowSource> KeyWalk::sources(const std::vector<Cache>& caches, const KeyList& keys) const {
  const Scope head = item_.scope.with(Var::h, item_.first_head);
  std::vector<RowSource> rows;
  rows.reserve(caches.size());
  for (const Cache& cache : caches)
    rows.emplace_back([=, this](const Value& key) { return row(cache, keys, key, item_.first_kv_head, head); });
  return rows;
}

StoredRow KeyWalk::row(const Cache& cache, const KeyList& keys, const Value& key, const Value& kv_head,
                       Scope head) const {
  const Pointer elements = keys.address(cache, key, kv_head);
  if (!cache.scale.constant()) {
    head = head.with(Var::k_idx, keys.k_idx[key]);
    if (lists_slots(hooks_)) head.bind(hooks_.slot, keys.slots()[key]);
  }
  return {cache.layout, elements, cache.dim, std::move(head), cache.scale};
}

void KeyWalk::prefetch(const KeyList& keys, const Value& key) const {
  for (const Cache& cache : distinct_caches_)
    cache.layout.prefetch(keys.address(cache, key, item_.first_kv_head), cache.dim);
}

void KeyWalk::prefetch_half(const KeyList& upcoming, const Value& key, int half) const {
  const Value head = select(upcoming.is_for_next_head, item_.next_head, item_.first_head);
  const Value kv_head = head / kernel_.problem().geometry.group();
  const auto fetch = [&](const Cache& cache, int piece, int pieces) {
    cache.layout.prefetch(upcoming.address(cache, key, kv_head), cache.dim, piece, pieces);
  };
  if (!kernel_.problem().has("v")) {
    for (const Cache& cache : key_caches_) fetch(cache, half, 2);
  } else {
    for (const Cache& cache : half == 0 ? key_caches_ : std::vector{value_cache_}) fetch(cache, 0, 1);
  }
}

void KeyWalk::prefetch_pages(const KeyList& keys) const {
  kernel_.loop(keys.count, [&](const Value& key) {
    for (const Cache& cache : distinct_caches_) keys.address(cache, key, item_.first_kv_head).prefetch();
  });
}

void KeyWalk::list_span(const Scope& scope, const Span& indices, Expr wanted, const KeyList& keys,
                        Variable& count) const {
  kernel_.loop(indices.begin, indices.end, 1, [&](const Value& k_idx) {
    Scope key = scope.with(Var::k_idx, k_idx);
    key.hoist({hooks_.key_outer, hooks_.key_token});
    (keys.k_idx + count).store(k_idx);
    if (lists_slots(hooks_)) {
      (keys.slots() + count).store(key(hooks_.slot));
      prefetch_scales(hooks_, key.with(Var::h, item_.first_head));
    }
    for (const Cache& cache : distinct_caches_) {
      const Pointer token = cache.layout.token(key(hooks_.key_outer), key(hooks_.key_token));
      (keys.tokens_in(cache) + count).store(token.address());
    }
    count = count + key(wanted).zero_extended(Scalar::i64);
  });
}

void KeyWalk::pad(const KeyList& keys) const {
  const int lanes = kernel_.lanes();
  kernel_.loop(keys.count, ceil_div(keys.count, lanes) * lanes, 1, [&](const Value& spare) {
    const auto repeat_first = [&](const Pointer& list) { (list + spare).store(list.load()); };
    repeat_first(keys.k_idx);
    if (lists_slots(hooks_)) repeat_first(keys.slots());
    for (const Cache& cache : distinct_caches_) repeat_first(keys.tokens_in(cache));
  });
}

void KeyWalk::walk(const Value& split, const Value& splits, const Visitor& visit) const {
  if (!tiles_) return walk_sparse(split, splits, visit);
  const Problem& problem = kernel_.problem();
  const int block = problem.modes().kind == Kind::indexer ? problem.geometry.block : 1;
  walk(tiles_->share(split, splits, block / std::gcd(block, tile_keys_)), visit);
}

Span KeyWalk::visible_part(const Span& tiles) const {
  const TileWalk& search = tiles_.value();
  const Span all = search.all();
  const Value begin = max(tiles.begin, all.begin);
  const Value end = max(min(tiles.end, all.end), begin);
  return {search.next(begin, end), end};
}

void KeyWalk::walk(const Span& tiles, const Visitor& visit) const {
  const TileWalk& search = tiles_.value();
  const auto list = [&](const Value& tile, const KeyList& keys, Variable& count) {
    list_span(item_.scope, search.indices(tile), hooks_.key_mapped, keys, count);
  };
  visit_tiles(tiles, [&](const Value& tile) { return search.next(tile, tiles.end); }, list, visit);
}

/// Each entry of the list takes `width` places, and tiles are cut from those places.
void KeyWalk::walk_sparse(const Value& split, const Value& splits, const Visitor& visit) const {
  const Expr wanted =
      masks_list(hooks_) ? hooks_.graph->apply(Op::bit_and, {hooks_.key_mapped, hooks_.mask}) : hooks_.key_mapped;
  const Row row = item_.row(kernel_.constant(0, Scalar::i64));
  Scope scope = row.scope;
  scope.hoist(invariants({hooks_.listed_begin, hooks_.listed_end, wanted}, row_variables, uses(Var::d, Var::k_idx)));
  const Value width =
      max(min(scope.index(hooks_.kv_len) - scope.index(hooks_.first_key), kernel_.problem().geometry.block), 1);
  const Value places = select(row.active, scope.index(hooks_.list_length) * width, 0);
  const Value tiles = ceil_div(places, tile_keys_);

  const auto list = [&](const Value& tile, const KeyList& keys, Variable& count) {
    const Value first = tile * tile_keys_;
    const Value last = min(first + tile_keys_, places);
    const Value first_entry = first / width;
    kernel_.loop(first_entry, ceil_div(last, width), 1, [&](const Value& number) {
      Scope entry = scope.with(Var::d, number);
      entry.hoist({hooks_.listed_begin, hooks_.listed_end});
      const Value begin = entry.index(hooks_.listed_begin);
      const Value key_at_place_zero = begin - number * width;
      const Span indices{max(key_at_place_zero + first, begin),
                         min(key_at_place_zero + last, entry.index(hooks_.listed_end))};
      list_span(scope, indices, wanted, keys, count);
    });
    // Scattered rows each miss the TLB too, so they are prefetched in one burst.
    kernel_.loop(count, [&](const Value& key) { prefetch(keys, key); });
  };
  visit_tiles({tiles * split / splits, tiles * (split + 1) / splits}, std::identity(), list, visit);
}

/// Listing runs one tile ahead of the products, in the other half of a double buffer.
void KeyWalk::visit_tiles(const Span& tiles, const std::function<Value(const Value&)>& next, const Lister& list,
                          const Visitor& visit) const {
  const int capacity = kernel_.whole_vectors(tile_keys_);
  const Pointer k_idx = kernel_.local(Scalar::i32, std::int64_t{4} * capacity);
  const Pointer tokens = kernel_.local(Scalar::ptr, std::int64_t{2} * most_caches * capacity);
  const auto list_in = [&](const Value& half, const Value& count) {
    return KeyList{count, k_idx + half * (2 * capacity), tokens + half * (most_caches * capacity), capacity};
  };
  Variable tile = kernel_.variable(tiles.begin);
  Variable half = kernel_.variable(0);
  Variable listed = kernel_.variable(0);
  const auto advance = [&] {
    const KeyList current = list_in(half, listed);
    half = half ^ 1;
    listed = 0;
    tile = next(tile);
    const Value has_tile = tile < tiles.end;
    const Value starts_again = ~has_tile & (current.count > 0) & (item_.next_head > item_.first_head);
    kernel_.when(has_tile | starts_again, [&] {
      list(select(has_tile, tile, tiles.begin), list_in(half, 0), listed);
      pad(list_in(half, listed));
    });
    KeyList upcoming = list_in(half, listed);
    upcoming.is_for_next_head = starts_again;
    tile = select(has_tile, tile + 1, tile);
    listed = select(has_tile, listed, 0);
    kernel_.when(current.count > 0, [&] { visit(current, upcoming); });
  };
  kernel_.loop_while([&] { return max(tiles.end - tile, listed) > 0; }, advance);
}

}  // namespace attnjit::cpu
