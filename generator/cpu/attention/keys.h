#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "generator/cpu/attention/tile_walk.h"
#include "generator/cpu/attention/work_item.h"
#include "generator/cpu/products/products.h"

namespace attnjit::cpu {

/// One of `k`, `k_pe` and `v`.
struct Cache {
  RowLayout layout;
  int dim;
  Expr scale;
  int index;  ///< Among the caches.
};

/// The indices and addresses of a tile's keys, so that the products need no code for paging or other layouts. Keys on
/// unmapped pages are left out. Beyond `count`, up to a whole vector, the list repeats its first key.
struct KeyList {
  Value count;
  Pointer k_idx;   ///< i32.
  Pointer tokens;  ///< For each cache, the address of each key's token.
  int capacity;
  Value is_for_next_head{};  ///< Of an `upcoming` list: it has the first keys again, for `WorkItem::next_head`.

  /// These places, of which the first is at a whole word.
  KeyList part(const Span& places) const {
    return {places.end - places.begin, k_idx + places.begin, tokens + places.begin, capacity};
  }
  /// Listed only if a cache's scale needs them.
  Pointer slots() const { return k_idx + capacity; }
  Pointer tokens_in(const Cache& cache) const { return tokens + cache.index * capacity; }
  Pointer address(const Cache& cache, const Value& key, const Value& kv_head) const {
    return cache.layout.head({tokens_in(cache)[key], cache.layout.element()}, kv_head);
  }
  /// Which of the `lanes` places from `first` are below `count`.
  Value holds(const Value& first, int lanes) const { return first.to(Scalar::i32).ramp(lanes) < count.to(Scalar::i32); }
};

/// Lists the tiles of keys that a work item visits. Under `sparse` they are runs of its list, in any order.
class KeyWalk {
 public:
  using Visitor = std::function<void(const KeyList& current, const KeyList& upcoming)>;

  KeyWalk(Kernel& kernel, const WorkItem& item, int tile_keys);

  /// `k`, then `k_pe` if there is one: side by side, they are a row of K.
  const std::vector<Cache>& key_caches() const { return key_caches_; }
  /// With no `v`, this is `k` again.
  const Cache& value_cache() const { return value_cache_; }
  int tile_keys() const { return tile_keys_; }

  /// The `TileWalk::Class` of these queries, and these places in the list.
  Value classify(const Range& queries, const KeyList& keys, const Span& places) const;
  /// Narrows the places from `begin` to `end`, by whole words, where these queries see none of the keys at either end.
  void trim(const Range& queries, const KeyList& keys, Variable& begin, Variable& end) const;
  /// The rows of the item's first KV head, for packing.
  std::vector<RowSource> sources(const std::vector<Cache>& caches, const KeyList& keys) const;
  /// `head` binds `h` to a query head of `kv_head`.
  StoredRow row(const Cache& cache, const KeyList& keys, const Value& key, const Value& kv_head, Scope head) const;
  /// Prefetches the key's rows of the item's first KV head.
  void prefetch(const KeyList& keys, const Value& key) const;
  /// The same for an `upcoming` list, in two halves of about equal size.
  void prefetch_half(const KeyList& upcoming, const Value& key, int half) const;
  /// Prefetches one line of each row. TLB misses overlap only if they come in a burst.
  void prefetch_pages(const KeyList& keys) const;
  /// Visits this split's share of the tiles that are not empty. `upcoming` is for prefetching only: its addresses may
  /// be invalid. No block of an indexer is divided between splits.
  void walk(const Value& split, const Value& splits, const Visitor& visit) const;
  /// The part of `tiles` from the first that is not empty. Not under `sparse`.
  Span visible_part(const Span& tiles) const;
  /// Visits those of a `visible_part` that are not empty.
  void walk(const Span& tiles, const Visitor& visit) const;

 private:
  using Lister = std::function<void(const Value& tile, const KeyList& keys, Variable& count)>;

  /// Adds those of the keys `indices` for which `wanted` holds.
  void list_span(const Scope& scope, const Span& indices, Expr wanted, const KeyList& keys, Variable& count) const;
  void pad(const KeyList& keys) const;
  void walk_sparse(const Value& split, const Value& splits, const Visitor& visit) const;
  /// `next` gives the first tile from its argument on that is worth listing, or the end.
  void visit_tiles(const Span& tiles, const std::function<Value(const Value&)>& next, const Lister& list,
                   const Visitor& visit) const;

  Kernel& kernel_;
  const Hooks& hooks_;
  const WorkItem& item_;
  int tile_keys_;
  std::vector<Cache> key_caches_;
  Cache value_cache_;
  std::vector<Cache> distinct_caches_;
  std::optional<TileWalk> tiles_;  ///< None under `sparse`.
};

}  // namespace attnjit::cpu
