// cp.async, ldmatrix and mma.sync, each with its stand-in for sm_75, and the layout of tiles in shared memory.

template <class T>
DEVICE T& shared_at(u32 address) {
  return *static_cast<T*>(__cvta_shared_to_generic(address));
}

// Copies 16 bytes, or writes zeros and reads nothing. Barriers order it, so the compiler may keep what it has loaded.
DEVICE void copy_async(u32 target, const void* source, bool wanted) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source), "r"(wanted ? 16 : 0));
#else
  shared_at<uint4>(target) = wanted ? __ldg(static_cast<const uint4*>(source)) : uint4{};
#endif
}

DEVICE void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Returns when the copies of all threads have landed, but for the newest `pending` groups.
template <int pending>
DEVICE void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
#endif
  __syncthreads();
}

// A 16x16 matrix of 16-bit values as four 8x8 ones. A lane holds columns `2 * (lane % 4)` and the next of row `lane /
// 4`.
struct Fragment {
  u32 quarters[4];
};

// A 16x8 matrix of sums. Element `i` is in row `lane / 4 + 8 * (i / 2)` and column `2 * (lane % 4) + i % 2`.
using Accumulator = float[4];

template <bool transposed>
DEVICE Fragment load_matrices(u32 address) {
  Fragment result;
  auto& [a, b, c, d] = result.quarters;
  if constexpr (transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
                 : "r"(address));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
                 : "r"(address));
  }
  return result;
}

// Adds the product of `left` and the 16x8 matrix in quarters `2 * half` and `2 * half + 1` of `right`.
DEVICE void multiply_add(Accumulator& sums, const Fragment& left, const Fragment& right, int half) {
  const u32* a = left.quarters;
  const u32* b = right.quarters + 2 * half;
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32." MMA_TYPE "." MMA_TYPE
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#else
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[2 * i]), "r"(a[2 * i + 1]), "r"(b[i]));
  }
#endif
}

// 16-bit values in slabs of 64 columns. A slab's row is eight chunks of 16 bytes, permuted by the row's number so that
// the same chunk of eight rows meets every bank once.
template <int rows>
struct SharedTile {
  static constexpr int slab_columns = 64;
  static constexpr int row_bytes = 128;
  static constexpr int slab_bytes = rows * row_bytes;

  // Loads 16x16 matrices. All but one exclusive-or of the lane's address folds into the instruction's immediate.
  template <bool transposed>
  struct Matrices {
    // From the first matrix, in multiples of 16.
    DEVICE Fragment at(int row, int column) const {
      return load_matrices<transposed>((lane_address ^ column % slab_columns * 2) + column / slab_columns * slab_bytes +
                                       row * row_bytes);
    }

    u32 lane_address;
  };

  // The tile that starts at this slab.
  DEVICE SharedTile slab(int index) const { return {base + index * slab_bytes}; }
  DEVICE u32 chunk(u32 row, u32 index) const { return base + row * row_bytes + (index ^ row % 8) * 16; }
  DEVICE u32 chunk_at(u32 row, u32 column) const { return slab(column / slab_columns).chunk(row, column / 8 % 8); }
  // Of the first row, which is not permuted.
  static DEVICE int offset_of(int column) { return column / slab_columns * slab_bytes + column % slab_columns * 2; }

  // The matrices from `row`, as each operand wants them. `column` lies in the first slab, and shares no bit with those
  // that are asked for later.
  DEVICE Matrices<false> as_left(int row) const {
    return {chunk(lane_index() % 16, lane_index() / 16) + row * row_bytes};
  }
  DEVICE Matrices<true> as_right(int row, int column) const { return {as_left(row).lane_address ^ column * 2}; }
  DEVICE Matrices<false> as_right_transposed(int row) const {
    return {chunk(lane_index() % 8 + lane_index() / 16 * 8, lane_index() / 8 % 2) + row * row_bytes};
  }

  u32 base;  // A multiple of `row_bytes`.
};

// A group of threads fills `width` columns of a tile, from its column `first`: `columns` from each row that `locate`
// finds, and then zeros. `locate(row)` is null for a row of zeros.
//
// Eight lanes share a row in each pass. They locate the rows of eight passes at once, one each.
template <int group_threads, int columns, int width, int first = 0, int rows, class Locate>
DEVICE void gather(SharedTile<rows> tile, Locate locate) {
  static_assert(group_threads % 32 == 0 && columns % 8 == 0 && width % 8 == 0 && first % 8 == 0);
  constexpr int pass_rows = group_threads / 8;
  constexpr int passes = ceil_div(rows, pass_rows);
  constexpr bool is_lone_warp = group_threads < threads;  // It has few registers to spare.
  const u32 own_row = threadIdx.x % group_threads / 8;
  const u32 own_chunk = threadIdx.x % 8;
  const u32 target_chunk = first / 8 + own_chunk;
#pragma unroll(is_lone_warp ? 1 : passes)
  for (int batch = 0; batch < passes; batch += 8) {
    const u64 located = reinterpret_cast<u64>(locate((batch + (passes > 1 ? own_chunk : 0)) * pass_rows + own_row));
#pragma unroll(is_lone_warp ? 2 : 8)
    for (int pass = 0; pass < 8 && batch + pass < passes; ++pass) {
      const u64 source = passes > 1 ? __shfl_sync(all_lanes, located, pass, 8) : located;
      const u32 row = (batch + pass) * pass_rows + own_row;
      if (rows % pass_rows != 0 && row >= rows) break;
#pragma unroll
      for (int slab = 0; slab < ceil_div(width, tile.slab_columns); ++slab) {
        const int column = slab * tile.slab_columns + own_chunk * 8;
        if (column < width)
          copy_async(tile.slab(target_chunk / 8 + slab).chunk(row, target_chunk % 8),
                     reinterpret_cast<const u16*>(source) + column,
                     (u32(source) | u32(source >> 32)) != 0 && column < columns);
      }
    }
  }
}

template <class Format>
DEVICE auto key_locator(Rows<Format> cache, const Arguments& arguments, const WorkItem& item, int first_place,
                        int first_column = 0) {
  return [=, &arguments, &item](int row) {
    const int k_idx = key_at(arguments, item, first_place + row);
    const auto* start = key_row(cache, arguments, item, k_idx) + first_column;
    return key_exists(arguments, item.tile.sequence, k_idx) ? start : nullptr;
  };
}
