// The sum of `value` over the threads before this one, and over all.
struct Sums {
  i64 before, total;
};

DEVICE Sums sum_over_block(i64 value) {
  __shared__ i64 warp_totals[threads / 32];
  i64 running = value;
  for (int distance = 1; distance < 32; distance *= 2) {
    const i64 earlier = __shfl_up_sync(all_lanes, running, distance);
    if (lane_index() >= distance) running += earlier;
  }
  __syncthreads();
  if (lane_index() == 31) warp_totals[warp_index()] = running;
  __syncthreads();
  Sums sums{running - value, 0};
  for (int warp = 0; warp < threads / 32; ++warp) {
    if (warp < warp_index()) sums.before += warp_totals[warp];
    sums.total += warp_totals[warp];
  }
  return sums;
}
