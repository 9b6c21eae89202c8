// A threadgroup records the least and the greatest value in some cells of a tensor, and whether each cell is irregular:
// see generator/analysis/mask_analysis.h and generator/kernel/summary_steps.h. Floats are compared as ints, so that
// infinities need no care.

// Turns a float's bits into an int of the same order, and back.
INLINED int reorder(int bits) { return summarises_floats && bits < 0 ? bits ^ int_max : bits; }

struct Extremes {
  int least, greatest, irregular;
};

INLINED Extremes joined(Extremes x, Extremes y) {
  return {min(x.least, y.least), max(x.greatest, y.greatest), x.irregular | y.irregular};
}

// The whole threadgroup calls it together, and every thread gets the result.
INLINED Extremes of_threadgroup(Extremes own, Position position, threadgroup int* by_simd) {
  Extremes all = {simd_min(own.least), simd_max(own.greatest), simd_max(own.irregular)};
  threadgroup_barrier(mem_flags::mem_threadgroup);
  if (position.lane == 0) {
    by_simd[3 * position.simd] = all.least;
    by_simd[3 * position.simd + 1] = all.greatest;
    by_simd[3 * position.simd + 2] = all.irregular;
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);
  for (int simd = 0; simd < threads / 32; ++simd)
    all = joined(all, {by_simd[3 * simd], by_simd[3 * simd + 1], by_simd[3 * simd + 2]});
  return all;
}

INLINED Box box_of(constant Arguments& arguments, int group, Position position, threadgroup int* by_simd) {
  const bool has_others = group + 1 == groups(arguments) && group + 1 < batch(arguments);
  Box box = reach(arguments, group);
  if (!has_others) return box;
  for (i64 b = group + 1 + i64(position.thread_index()); b < batch(arguments); b += threads) {
    const Box other = reach(arguments, int(b));
    UNROLL for (int axis = 0; axis < summary_rank; ++axis) {
      box.axis[axis].lo = min(box.axis[axis].lo, other.axis[axis].lo);
      box.axis[axis].hi = max(box.axis[axis].hi, other.axis[axis].hi);
    }
  }
  UNROLL for (int axis = 0; axis < summary_rank; ++axis) {
    const Extremes ends = of_threadgroup({box.axis[axis].lo, box.axis[axis].hi, 0}, position, by_simd);
    box.axis[axis].lo = ends.least;
    box.axis[axis].hi = ends.greatest;
  }
  return box;
}

// Cell `number` of those that meet a group's box.
class Cell {
 public:
  INLINED Cell(constant Arguments& arguments, int group, Box box, i64 number) thread : axes_(summary_axes(arguments)) {
    i64 places = 1;
    UNROLL for (int axis = summary_rank - 1; axis >= 0; --axis) {
      const SummaryAxis along = axes_.axis[axis];
      const int size = int(along.cell_extent);
      const int lo = box.axis[axis].lo;
      const int hi = box.axis[axis].hi;
      const int count = hi / size - lo / size + 1;
      const int cell = lo / size + int(number % count);
      number /= count;
      place_ += cell * places;
      places *= along.cells;
      const int first = max(cell * size, lo);
      corner_ += first * along.stride;
      extents_[axis] = cell * size + min(hi - cell * size + 1, size) - first;
      elements_ *= extents_[axis];
    }
    place_ += group * places;
    exists_ = number == 0;
  }

  INLINED bool exists() const thread { return exists_; }
  INLINED i64 place() const thread { return place_; }

  // Of this thread's share of the elements.
  INLINED Extremes extremes(constant Arguments& arguments, Position position) const thread {
    // A cell of nothing but NaN keeps these.
    Extremes found = {summarises_floats ? int(infinity_bits) : int(int_max),
                      summarises_floats ? reorder(int(minus_infinity_bits)) : -int_max - 1, 0};
    for (i64 index = position.thread_index(); index < elements_; index += threads) {
      const int value = bits(arguments, index);
      if (summarises_floats && (value & int_max) > int(infinity_bits)) {
        found.irregular = 1;
        continue;
      }
      const bool descends = !summarises_floats && index > 0 && value < bits(arguments, index - 1);
      found = joined(found, {reorder(value), reorder(value), int(descends)});
    }
    return found;
  }

 private:
  INLINED int bits(constant Arguments& arguments, i64 index) const thread {
    i64 offset = corner_;
    UNROLL for (int axis = summary_rank - 1; axis > 0; --axis) {
      offset += index % extents_[axis] * axes_.axis[axis].stride;
      index /= extents_[axis];
    }
    return as_type<int>(read_summarised(arguments, offset + index * axes_.axis[0].stride));
  }

  SummaryAxes<summary_rank> axes_;
  int extents_[summary_rank];
  i64 place_ = 0;
  i64 corner_ = 0;
  i64 elements_ = 1;
  bool exists_;
};

KERNEL(SUMMARISE) {
  threadgroup int by_simd[3 * threads / 32];
  const Position position = POSITION;
  const int group = int(position.threadgroup_index / parts(arguments));
  const Box box = box_of(arguments, group, position, by_simd);
  if (box.axis[0].hi < box.axis[0].lo) return;
  for (i64 number = position.threadgroup_index % parts(arguments);; number += parts(arguments)) {
    const Cell cell(arguments, group, box, number);
    if (!cell.exists()) return;
    const Extremes found = of_threadgroup(cell.extremes(arguments, position), position, by_simd);
    if (position.thread_index() == 0) {
      device int* fields = reinterpret_cast<device int*>(summary_memory(arguments)) + 3 * cell.place();
      fields[0] = reorder(found.least);
      fields[1] = reorder(found.greatest);
      fields[2] = summarises_floats ? as_type<int>(float(found.irregular)) : found.irregular;
    }
  }
}
