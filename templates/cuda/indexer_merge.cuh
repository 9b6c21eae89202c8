// The block of a list's first part joins all of them. They hold rising indices, so taking them in turn keeps the order.

extern "C" __global__ void __launch_bounds__(threads) merge(const __grid_constant__ Arguments arguments) {
  extern __shared__ u64 shared_memory[];
  await_earlier_step();
  const WorkItem item(arguments, block_index());
  if (item.is_idle() || item.parts == 1 || item.part > 0) return;
  TopK best(*reinterpret_cast<TopK::Buffer*>(shared_memory));
  for (int part = 0; part < item.parts; ++part) {
    const u64* state = part_ranks(arguments, item, part);
    const int count = state[0];
    for (int first = 0; first < count; first += threads)
      best.offer(first + threadIdx.x < count ? state[1 + first + threadIdx.x] : 0);
  }
  best.write_list(arguments, item);
}
