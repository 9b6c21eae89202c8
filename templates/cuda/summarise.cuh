// One block records the least and the greatest value in one cell of a tensor, and whether the cell is irregular:
// see generator/analysis/mask_analysis.h.

struct Extremes {
  Summarised least, greatest;
  int irregular;

  DEVICE void include(const Extremes& other) {
    least = min(least, other.least);
    greatest = max(greatest, other.greatest);
    irregular |= other.irregular;
  }
};

extern "C" __global__ void __launch_bounds__(threads) SUMMARISE(const __grid_constant__ Arguments arguments) {
  const auto axes = summary_axes(arguments);
  i64 cell = block_index();
  i64 corner = 0;
  i64 elements = 1;
  int extents[summary_rank];
#pragma unroll
  for (int axis = summary_rank - 1; axis >= 0; --axis) {
    const auto [extent, stride, cell_extent, cells] = axes.axis[axis];
    const i64 first = cell % cells * cell_extent;
    cell /= cells;
    corner += first * stride;
    extents[axis] = min(cell_extent, extent - first);
    elements *= extents[axis];
  }
  if (cell > 0) return;

  const auto element = [&](i64 index) {
    i64 offset = corner;
#pragma unroll
    for (int axis = summary_rank - 1; axis >= 0; --axis) {
      offset += index % extents[axis] * axes.axis[axis].stride;
      index /= extents[axis];
    }
    return read_summarised(arguments, offset);
  };
  // `min` and `max` ignore a NaN, and a cell of nothing else keeps these.
  Extremes found = summarises_floats ? Extremes{Summarised(-minus_infinity()), Summarised(minus_infinity()), 0}
                                     : Extremes{Summarised(int_max), Summarised(-int_max - 1), 0};
  for (i64 index = threadIdx.x; index < elements; index += threads) {
    const Summarised value = element(index);
    found.include({value, value, summarises_floats ? value != value : index > 0 && value < element(index - 1)});
  }

  for (int distance = 1; distance < 32; distance *= 2) {
    const auto from_partner = [&](auto value) { return __shfl_xor_sync(all_lanes, value, distance); };
    found.include({from_partner(found.least), from_partner(found.greatest), from_partner(found.irregular)});
  }
  __shared__ Extremes by_warp[threads / 32];
  if (lane_index() == 0) by_warp[warp_index()] = found;
  __syncthreads();
  if (threadIdx.x != 0) return;
  for (int warp = 1; warp < threads / 32; ++warp) found.include(by_warp[warp]);
  Summarised* fields = static_cast<Summarised*>(summary_memory(arguments)) + 3 * block_index();
  fields[0] = found.least;
  fields[1] = found.greatest;
  fields[2] = found.irregular;
}
