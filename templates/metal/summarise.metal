// One threadgroup records the least and the greatest value in one cell of a tensor, and whether the cell is irregular:
// see generator/analysis/mask_analysis.h. Floats are compared as ints, so that infinities need no care.

// Turns a float's bits into an int of the same order, and back.
INLINED int reorder(int bits) { return summarises_floats && bits < 0 ? bits ^ int_max : bits; }

class Cell {
 public:
  INLINED Cell(constant Arguments& arguments, i64 index) thread : axes_(summary_axes(arguments)) {
    UNROLL for (int axis = summary_rank - 1; axis >= 0; --axis) {
      const SummaryAxis along = axes_.axis[axis];
      const i64 first = index % along.cells * along.cell_extent;
      index /= along.cells;
      corner_ += first * along.stride;
      extents_[axis] = min(int(along.cell_extent), int(along.extent - first));
      elements_ *= extents_[axis];
    }
  }

  INLINED i64 elements() const thread { return elements_; }

  INLINED int bits(constant Arguments& arguments, i64 index) const thread {
    i64 offset = corner_;
    UNROLL for (int axis = summary_rank - 1; axis > 0; --axis) {
      offset += index % extents_[axis] * axes_.axis[axis].stride;
      index /= extents_[axis];
    }
    return as_type<int>(read_summarised(arguments, offset + index * axes_.axis[0].stride));
  }

 private:
  SummaryAxes<summary_rank> axes_;
  int extents_[summary_rank];
  i64 corner_ = 0;
  i64 elements_ = 1;
};

KERNEL(SUMMARISE) {
  threadgroup int by_simd[3][threads / 32];
  const Position position = POSITION;
  const Cell cell(arguments, position.threadgroup_index);
  // A cell of nothing but NaN keeps these.
  int least = summarises_floats ? int(infinity_bits) : int(int_max);
  int greatest = summarises_floats ? reorder(int(minus_infinity_bits)) : -int_max - 1;
  int irregular = 0;
  for (i64 index = position.thread_index(); index < cell.elements(); index += threads) {
    const int bits = cell.bits(arguments, index);
    if (summarises_floats && (bits & int_max) > int(infinity_bits)) {
      irregular = 1;
      continue;
    }
    least = min(least, reorder(bits));
    greatest = max(greatest, reorder(bits));
    if (!summarises_floats && index > 0 && bits < cell.bits(arguments, index - 1)) irregular = 1;
  }

  least = simd_min(least);
  greatest = simd_max(greatest);
  irregular = simd_max(irregular);
  if (position.lane == 0) {
    by_simd[0][position.simd] = least;
    by_simd[1][position.simd] = greatest;
    by_simd[2][position.simd] = irregular;
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);
  if (position.thread_index() != 0) return;
  for (int simd = 1; simd < threads / 32; ++simd) {
    least = min(least, by_simd[0][simd]);
    greatest = max(greatest, by_simd[1][simd]);
    irregular |= by_simd[2][simd];
  }
  device int* fields = reinterpret_cast<device int*>(summary_memory(arguments)) + 3 * i64(position.threadgroup_index);
  fields[0] = reorder(least);
  fields[1] = reorder(greatest);
  fields[2] = summarises_floats ? as_type<int>(float(irregular)) : irregular;
}
