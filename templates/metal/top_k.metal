// A block of keys has a rank. From the top: whether it is kept, the level of its total, and its index reversed, so that
// ties go to the lower one. Levels order as the totals do, and level 0 is for a block with no visible key.

constant constexpr u32 sign_bit = 0x80000000;

INLINED u32 level_of(float total) {
  const u32 bits = as_type<u32>(total);
  return bits > sign_bit ? max(~bits, 1u) : bits | sign_bit;
}

INLINED u64 rank_of(bool kept, u32 level, int index) { return u64(kept) << 63 | u64(level) << 31 | (int_max - index); }
INLINED int index_in(u64 rank) { return ~u32(rank) & int_max; }

INLINED u32 total_bits_in(u64 rank) {
  const u32 level = u32(rank >> 31);
  return level < sign_bit ? ~level : level ^ sign_bit;
}

// A part's count, and then its ranks.
INLINED device u64* part_ranks(const thread WorkItem& item, int part) {
  return reinterpret_cast<device u64*>(partial_memory(item.arguments)) + item.slot(part) * (top_k + 1);
}

// The greatest `top_k` of a stream of distinct ranks, in the order of their arrival. Ranks that beat a threshold gather
// in threadgroup memory. When that fills, a radix select cuts them back and raises the threshold. All threads call
// every method together.
class TopK {
 public:
  INLINED TopK(Position position, threadgroup u64* ranks, threadgroup i64* simd_totals) thread
      : position_(position),
        ranks_(ranks),
        simd_totals_(simd_totals) {}

  // One rank from each thread.
  INLINED void offer(u64 rank) thread {
    take(rank, rank > threshold_);
    if (count_ > buffered_ranks - threads) settle();
  }

  // Writes the work item's row of `indices` and `scores`.
  INLINED void write_list(const thread WorkItem& item) thread {
    settle();
    const int b = item.tile.sequence.b;
    const int token = item.tile.sequence.q_offset + item.query(0);
    const int kv_head = item.first_head / group;
    for (int i = position_.thread_index(); i < top_k; i += threads) {
      *indices_entry(item.arguments, b, token, kv_head, i) = i < count_ ? index_in(ranks_[i]) : -1;
      if constexpr (has_scores) {
        *scores_entry(item.arguments, b, token, kv_head, i) =
            i < count_ ? total_bits_in(ranks_[i]) : u32(minus_infinity_bits);
      }
    }
  }

  INLINED void write_part(const thread WorkItem& item) thread {
    settle();
    device u64* state = part_ranks(item, item.share.part);
    if (position_.thread_index() == 0) state[0] = count_;
    for (int i = position_.thread_index(); i < count_; i += threads) state[1 + i] = ranks_[i];
  }

 private:
  // Appends in the order of the threads.
  INLINED void take(u64 rank, bool wanted) thread {
    const Sums taken = sum_over_threads(wanted, position_, simd_totals_);
    if (wanted) ranks_[count_ + int(taken.before)] = rank;
    count_ += int(taken.total);
  }

  // Finds, a bit at a time, a value that exactly `top_k` ranks reach. Every thread may then read them.
  void settle() thread {
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (count_ <= top_k) return;
    threshold_ = 0;
    for (int bit = 63, reaching = count_; reaching > top_k; --bit) {
      const u64 trial = threshold_ | u64(1) << bit;
      int own = 0;
      for (int i = position_.thread_index(); i < count_; i += threads) own += ranks_[i] >= trial;
      const int found = int(sum_over_threads(own, position_, simd_totals_).total);
      if (found >= top_k) {
        threshold_ = trial;
        reaching = found;
      }
    }
    const int end = count_;
    count_ = 0;
    for (int first = 0; first < end; first += threads) {
      const int i = first + position_.thread_index();
      const u64 rank = i < end ? u64(ranks_[i]) : 0;
      take(rank, rank >= threshold_);
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
  }

  Position position_;
  threadgroup u64* ranks_;
  threadgroup i64* simd_totals_;
  int count_ = 0;
  u64 threshold_ = int_max;  // The greatest rank of level 0.
};
