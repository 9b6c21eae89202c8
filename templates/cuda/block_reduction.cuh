constexpr int warps = threads / 32;

// The whole block calls it together, and every thread gets the same bits.
template <class T, class Combine>
DEVICE T reduce_block(T value, Combine combine) {
  __shared__ T by_warp[warps];
  value = reduce_lanes(value, 32, combine);
  __syncthreads();
  if (lane_index() == 0) by_warp[warp_index()] = value;
  __syncthreads();
  value = by_warp[0];
  for (int warp = 1; warp < warps; ++warp) value = combine(value, by_warp[warp]);
  return value;
}

template <class T>
DEVICE T sum_of_block(T value) {
  return reduce_block(value, [](T a, T b) { return a + b; });
}
