// A block of keys has a rank. From the top: whether it is kept, the level of its total, and its index reversed, so that
// ties go to the lower one. Levels order as the totals do, and level 0 is for a block with no visible key.

DEVICE u32 level_of(float total) { return max(__float_as_uint(total) ^ (__float_as_int(total) >> 31 | 1u << 31), 1u); }
DEVICE u64 rank_of(bool kept, u32 level, int index) { return u64(kept) << 63 | u64(level) << 31 | (int_max - index); }
DEVICE bool is_kept(u64 rank) { return rank >> 63 != 0; }
DEVICE u32 level_in(u64 rank) { return rank >> 31; }
DEVICE int index_in(u64 rank) { return ~u32(rank) & int_max; }
DEVICE float total_in(u64 rank) { return __uint_as_float(level_in(rank) ^ (~int(level_in(rank)) >> 31 | 1u << 31)); }

// The greatest `top_k` of a stream of distinct ranks, in the order of their arrival. Ranks that beat a threshold gather
// in shared memory. When they have about doubled, a radix select cuts them back and raises the threshold. The whole
// block calls every method together.
class TopK {
 public:
  using Buffer = u64[buffered_ranks];

  DEVICE explicit TopK(Buffer& buffer) : ranks_(buffer) {}

  // One rank from each thread.
  DEVICE void offer(u64 rank) {
    take(rank, rank > threshold_);
    if (count_ > buffered_ranks - threads) settle();
  }

  // Writes the work item's row of `indices` and `scores`.
  DEVICE void write_list(const Arguments& arguments, const WorkItem& item) {
    settle();
    for (int i = threadIdx.x; i < top_k; i += threads) {
      const int b = item.tile.sequence.b;
      *indices_entry(arguments, b, item.token(0), item.kv_head(), i) = i < count_ ? index_in(ranks_[i]) : -1;
      if constexpr (has_scores)
        *scores_entry(arguments, b, item.token(0), item.kv_head(), i) =
            i < count_ ? total_in(ranks_[i]) : minus_infinity();
    }
  }

  // Writes the count, and then the ranks.
  DEVICE void write_part(u64* state) {
    settle();
    if (threadIdx.x == 0) state[0] = count_;
    for (int i = threadIdx.x; i < count_; i += threads) state[1 + i] = ranks_[i];
  }

 private:
  // Appends in the order of the threads.
  DEVICE void take(u64 rank, bool wanted) {
    __shared__ int by_warp[warps];
    const u32 lanes = __ballot_sync(all_lanes, wanted);
    if (lane_index() == 0) by_warp[warp_index()] = __popc(lanes);
    __syncthreads();
    int place = count_ + __popc(lanes & ((1u << lane_index()) - 1));
    for (int warp = 0; warp < warps; ++warp) {
      if (warp < warp_index()) place += by_warp[warp];
      count_ += by_warp[warp];
    }
    if (wanted) ranks_[place] = rank;
    __syncthreads();
  }

  // Finds, a bit at a time, a value that exactly `top_k` ranks reach.
  DEVICE void settle() {
    if (count_ <= top_k) return;
    threshold_ = 0;
    for (int bit = 63, reaching = count_; reaching > top_k; --bit) {
      const u64 trial = threshold_ | u64(1) << bit;
      int own = 0;
      for (int i = threadIdx.x; i < count_; i += threads) own += ranks_[i] >= trial;
      if (const int found = sum_of_block(own); found >= top_k) {
        threshold_ = trial;
        reaching = found;
      }
    }
    const int end = count_;
    count_ = 0;
    for (int first = 0; first < end; first += threads) {
      const u64 rank = first + threadIdx.x < end ? ranks_[first + threadIdx.x] : 0;
      take(rank, rank >= threshold_);
    }
  }

  u64* ranks_;
  int count_ = 0;
  u64 threshold_ = int_max;  // The greatest rank of level 0.
};

DEVICE u64* part_ranks(const Arguments& arguments, const WorkItem& item, int part) {
  const i64 slot = i64(item.first_slot + part) * head_tiles + item.kv_head();
  return static_cast<u64*>(partial_memory(arguments)) + slot * (top_k + 1);
}
