// The threadgroup of a list's first part joins them all. They hold rising indices, so taking them in turn keeps the
// order.

KERNEL(merge) {
  threadgroup u64 ranks[buffered_ranks];
  threadgroup i64 simd_totals[simds];
  const Position position = POSITION;
  const WorkItem item(arguments, position);
  if (item.is_idle() || item.share.parts == 1 || item.share.part > 0) return;
  TopK best(position, ranks, simd_totals);
  for (int part = 0; part < item.share.parts; ++part) {
    const device u64* state = part_ranks(item, part);
    const int count = int(state[0]);
    for (int first = 0; first < count; first += threads) {
      const int i = first + position.thread_index();
      best.offer(i < count ? u64(state[1 + i]) : 0);
    }
  }
  best.write_list(item);
}
