// The combine step of an indexer. The block of a list's second split joins all of them. They hold rising indices, so
// taking them in order keeps the list sorted.
// Needs: buffered_ranks.

#include "gpu/kinds/top_k.h"

using RankBuffer = u64[buffered_ranks];

KERNEL(combine) {
  DYNAMIC_SHARED(RankBuffer, buffer);
  SHARED_VARIABLE int by_warp[warps];
  pdl_wait();
  const WorkItem item(arguments, block_index());
  if (item.is_idle() || item.split != 1) return;
  TopK best(buffer, by_warp);
  for (int split = 0; split < item.splits; ++split) {
    const GLOBAL u64* state = split_ranks(arguments, item, split);
    const int count = int(state[0]);
    for (int first = 0; first < count; first += threads)
      best.offer(first + thread_index() < count ? u64(state[1 + first + thread_index()]) : 0);
  }
  best.write(arguments, item, false);
}
