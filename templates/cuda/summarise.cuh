// A block records the least and the greatest value in some cells of a tensor, and whether each cell is irregular:
// see generator/analysis/mask_analysis.h and generator/kernel/summary_steps.h.

template <class T>
struct Extremes {
  T least, greatest;
  int irregular;

  // `min` and `max` ignore a NaN.
  DEVICE void include(const Extremes& other) {
    least = min(least, other.least);
    greatest = max(greatest, other.greatest);
    irregular |= other.irregular;
  }

  // The whole block calls it together, and every thread gets the result.
  DEVICE void include_block() {
    for (int distance = 1; distance < 32; distance *= 2) {
      const auto from_partner = [&](auto value) { return __shfl_xor_sync(all_lanes, value, distance); };
      include({from_partner(least), from_partner(greatest), from_partner(irregular)});
    }
    __shared__ Extremes by_warp[threads / 32];
    __syncthreads();
    if (lane_index() == 0) by_warp[warp_index()] = *this;
    __syncthreads();
    for (int warp = 0; warp < threads / 32; ++warp) include(by_warp[warp]);
  }
};

DEVICE Box box_of(const Arguments& arguments, int group) {
  const bool has_others = group + 1 == groups(arguments) && group + 1 < batch(arguments);
  Box box = reach(arguments, group);
  if (!has_others) return box;
  for (i64 b = group + 1 + i64(threadIdx.x); b < batch(arguments); b += threads) {
    const Box other = reach(arguments, int(b));
#pragma unroll
    for (int axis = 0; axis < summary_rank; ++axis)
      box.axis[axis] = {min(box.axis[axis].lo, other.axis[axis].lo), max(box.axis[axis].hi, other.axis[axis].hi)};
  }
#pragma unroll
  for (int axis = 0; axis < summary_rank; ++axis) {
    Extremes<int> ends{box.axis[axis].lo, box.axis[axis].hi, 0};
    ends.include_block();
    box.axis[axis] = {ends.least, ends.greatest};
  }
  return box;
}

// Cell `number` of those that meet the box. False if there are fewer.
DEVICE bool summarise_cell(const Arguments& arguments, int group, const Box& box, i64 number) {
  const auto axes = summary_axes(arguments);
  i64 place = 0;
  i64 places = 1;
  i64 corner = 0;
  i64 elements = 1;
  int extents[summary_rank];
#pragma unroll
  for (int axis = summary_rank - 1; axis >= 0; --axis) {
    const auto [stride, cell_extent, cells] = axes.axis[axis];
    const i64 lo = box.axis[axis].lo;
    const i64 hi = box.axis[axis].hi;
    const i64 count = hi / cell_extent - lo / cell_extent + 1;
    const i64 cell = lo / cell_extent + number % count;
    number /= count;
    place += cell * places;
    places *= cells;
    const i64 first = max(cell * cell_extent, lo);
    corner += first * stride;
    extents[axis] = min((cell + 1) * cell_extent, hi + 1) - first;
    elements *= extents[axis];
  }
  if (number > 0) return false;

  const auto element = [&](i64 index) {
    i64 offset = corner;
#pragma unroll
    for (int axis = summary_rank - 1; axis >= 0; --axis) {
      offset += index % extents[axis] * axes.axis[axis].stride;
      index /= extents[axis];
    }
    return read_summarised(arguments, offset);
  };
  // A cell of nothing but NaN keeps these.
  using Found = Extremes<Summarised>;
  Found found = summarises_floats ? Found{Summarised(-minus_infinity()), Summarised(minus_infinity()), 0}
                                  : Found{Summarised(int_max), Summarised(-int_max - 1), 0};
  for (i64 index = threadIdx.x; index < elements; index += threads) {
    const Summarised value = element(index);
    found.include({value, value, summarises_floats ? value != value : index > 0 && value < element(index - 1)});
  }
  found.include_block();
  if (threadIdx.x == 0) {
    Summarised* fields = static_cast<Summarised*>(summary_memory(arguments)) + 3 * (group * places + place);
    fields[0] = found.least;
    fields[1] = found.greatest;
    fields[2] = found.irregular;
  }
  return true;
}

extern "C" __global__ void __launch_bounds__(threads) SUMMARISE(const __grid_constant__ Arguments arguments) {
  const i64 group = block_index() / parts(arguments);
  if (group >= groups(arguments)) return;
  const Box box = box_of(arguments, int(group));
  if (box.axis[0].hi < box.axis[0].lo) return;
  i64 number = block_index() % parts(arguments);
  while (summarise_cell(arguments, int(group), box, number)) number += parts(arguments);
}
