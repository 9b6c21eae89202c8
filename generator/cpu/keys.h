#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "generator/cpu/rows.h"
#include "generator/cpu/work_item.h"

namespace attnjit::cpu {

/// A tile's keys, listed so that the arithmetic knows nothing of layouts. Keys on unmapped pages are left out.
/// Beyond `count`, up to a whole vector, the list repeats its first key.
struct KeyList {
  Value count;
  Pointer k_idx;   ///< i32
  Pointer tokens;  ///< For each cache, the address of each key's token.
  int capacity;
};

/// One of `k`, `k_pe` and `v`.
struct Cache {
  RowLayout layout;
  int dim;
  Expr scale;
  int index;  ///< Among the caches.

  Pointer row(const KeyList& keys, const Value& key, const Value& kv_head) const;
  /// Decoded and scaled. `scope` knows `h` and `k_idx`.
  Value load(const Scope& scope, const Pointer& row, const Value& first, int lanes) const;
};

/// Finds the tiles of keys that a work item has to visit.
class KeyWalk {
 public:
  enum TileClass : std::uint8_t { empty, partial, full };
  using Visitor = std::function<void(const KeyList& current, const KeyList& upcoming)>;

  KeyWalk(Kernel& kernel, const WorkItem& item, int tile_keys);

  /// `k`, then `k_pe` if there is one: the parts of a dot product.
  const std::vector<Cache>& key_caches() const { return key_caches_; }
  /// With `value = k`, this is `k` again.
  const Cache& value_cache() const { return value_cache_; }

  /// The `TileClass` of the item's heads over these queries and keys, ends included.
  Value classify(const Value& q_lo, const Value& q_hi, const Value& k_lo, const Value& k_hi) const;
  void prefetch(const KeyList& keys, const Value& key, const Value& kv_head) const;
  /// Visits this split's share of the tiles that are not empty. `upcoming` is for prefetching only: its addresses may
  /// be anything.
  void walk(const Value& split, const Value& splits, const Visitor& visit) const;

 private:
  Value seek(const Value& from, const Value& limit, int direction) const;
  Value list_tile(const Value& tile, const KeyList& keys) const;
  std::vector<Cache> stored_caches() const;

  Kernel* kernel_;
  const WorkItem* item_;
  int tile_keys_;
  std::vector<Cache> key_caches_;
  Cache value_cache_;
  Builder::Callable classify_;
  Builder::Callable seek_;
};

}  // namespace attnjit::cpu
