#pragma once

#include <functional>

#include "generator/cpu/scope.h"
#include "generator/kernel/tiling.h"

namespace attnjit::cpu {

/// One query row, or a vector of them.
struct Row {
  Value token;  ///< Along the token axis of `q`.
  Value head;
  Value active;  ///< False for padding, which is written as zeros.
  Scope scope;   ///< Binds `h` and `q_idx`. Padding takes a real row's `q_idx`.
};

/// The rows that one call of a kernel serves. Row `r` is token `r / tile.heads` and head `r % tile.heads` of the tile.
struct WorkItem {
  /// Runs `body` on a token tile for each of the `head_tiles`, unless it is empty, or its sequence belongs to the other
  /// phase.
  static void open(Kernel& kernel, const Tiling& tiling, const Value& token_tile, const Span& head_tiles,
                   const std::function<void(const WorkItem&)>& body);
  /// The same for token tile `number` of sequence `b`, and one head tile.
  static void open(Kernel& kernel, RowTile tile, const Value& b, const Value& number, const Value& first_head,
                   const std::function<void(const WorkItem&)>& body);

  Row row(const Value& r) const;
  /// False for a hole of a token order. Its `row` is then padding at the first token, and must not be written.
  Value has_token(const Value& r) const;
  /// The part of `queries` that `count` rows from `first_row` have.
  Range queries_of(const Value& first_row, int count) const;

  RowTile tile;
  const std::optional<Hooks::Order>& order;
  Scope scope;  ///< Binds `b`, and all that depends on the sequence alone.
  Value b;
  Value first_token;
  Value first_head;
  Value first_kv_head;
  Value next_head;    ///< With which this thread will take the same tokens next, or else `first_head`. For prefetching.
  Value first_query;  ///< The `q_idx` of `first_token`; negative in a gap before the first sequence.
  Value rows;         ///< How many lie within the sequence's span.
  Range queries;      ///< The `q_idx` of those that are not padding. May be empty.
};

}  // namespace attnjit::cpu
