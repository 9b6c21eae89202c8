// The sum of a value over the threads before this one, and over all.
struct Sums {
  i64 before, total;
};

INLINED Sums sum_over_threads(i64 value, Position position, threadgroup i64* simd_totals) {
  // SIMD-group functions take no 64-bit integers.
  const i64 earlier = i64(metal::simd_prefix_exclusive_sum(u32(value & 0xffffff))) +
                      (i64(metal::simd_prefix_exclusive_sum(u32(value >> 24))) << 24);
  threadgroup_barrier(mem_flags::mem_threadgroup);
  if (position.lane == 31) simd_totals[position.simd] = earlier + value;
  threadgroup_barrier(mem_flags::mem_threadgroup);
  Sums sums{earlier, 0};
  for (int simd = 0; simd < simds; ++simd) {
    if (simd < position.simd) sums.before += simd_totals[simd];
    sums.total += simd_totals[simd];
  }
  return sums;
}
