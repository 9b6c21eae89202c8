#pragma once

#include <functional>

#include "generator/cpu/attention/work_item.h"
#include "generator/cpu/backward/blocking.h"
#include "generator/kernel/tensor_sums.h"

namespace attnjit::cpu {

/// The order of the backward pass. dQ sums along the keys, and dK and dV along the queries, so both axes are cut into n
/// chunks, and round t of 2n - 1 takes the blocks on one diagonal, from the last queries and the first keys. The blocks
/// of a round share no query and no key, and so need no atomics and no copies of these sums. Each query meets its keys
/// in rising order and each key its queries in falling order, so the bits do not depend on n.
class Wavefront {
 public:
  /// One chunk of a sequence's queries against one of its keys, for one KV head.
  struct Block {
    PerStrandAxis<Value> strand;
    Value b, kv_head, key_chunk;
  };
  /// One query tile's part of a block.
  struct Visit {
    const WorkItem& item;
    Value number;  ///< Of its token tile within the sequence.
    Span key_tiles;
    Value is_first, is_last;  ///< Among the visits of this query tile.
  };

  Wavefront(const Context& context, const BackwardBlocking& blocking, const TensorSums& tensors);

  const PerStrandAxis<Size>& strands() const { return strands_; }
  /// Bounds the number of strands, and grows with every size.
  const Size& most_strands() const { return most_strands_; }

  /// 1 if each block has all of a dense sequence. Its sums then need not outlast it, so a thread can use the same
  /// memory for every block, which stays in its cache.
  const Size& has_whole_sequences() const { return has_whole_sequences_; }
  Value has_whole_sequences(Kernel& kernel) const;

  void add_step(Context& context, const std::function<void(Kernel&, const Block&)>& body) const;
  void for_tiles(Kernel& kernel, const Block& block, const std::function<void(const Visit&)>& visit) const;

 private:
  RowTile tile_;
  int tile_keys_;
  Size sequences_;
  PerStrandAxis<Size> strands_;
  Size most_strands_, has_whole_sequences_;
};

}  // namespace attnjit::cpu
