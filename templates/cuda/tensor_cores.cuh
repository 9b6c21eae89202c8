// cp.async, ldmatrix and mma.sync, each with its stand-in for sm_75, and the layout of tiles in shared memory.

// Copies 16 bytes, or writes zeros and reads nothing.
DEVICE void copy_async(u32 target, const void* source, bool wanted) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source), "r"(wanted ? 16 : 0)
               : "memory");
#else
  const uint4 bytes = wanted ? __ldg(static_cast<const uint4*>(source)) : uint4{};
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(target), "r"(bytes.x), "r"(bytes.y), "r"(bytes.z),
               "r"(bytes.w)
               : "memory");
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

  // The tile that starts at this slab.
  DEVICE SharedTile slab(int index) const { return {base + index * slab_bytes}; }
  DEVICE u32 chunk(int row, int index) const { return base + row * row_bytes + (index ^ row % 8) * 16; }
  // Of the first row, which is not permuted.
  static DEVICE int offset_of(int column) { return column / slab_columns * slab_bytes + column % slab_columns * 2; }

  // Fills `columns` columns with all threads. For each row, `locate(row)` gives a function that copies the eight
  // columns from `column` to an address.
  template <int columns, class Locate>
  DEVICE void fill(Locate locate) const {
    constexpr int rows_per_pass = threads / 8;
    static_assert(threads % 32 == 0 && columns % 8 == 0);
    const int own_chunk = threadIdx.x % 8;
#pragma unroll
    for (int pass = 0; pass < ceil_div(rows, rows_per_pass); ++pass) {
      const int row = pass * rows_per_pass + threadIdx.x / 8;
      if (rows % rows_per_pass != 0 && row >= rows) break;
      const auto copy = locate(row);
#pragma unroll
      for (int index = 0; index < ceil_div(columns, slab_columns); ++index) {
        const int column = index * slab_columns + own_chunk * 8;
        if (column < columns) copy(slab(index).chunk(row, own_chunk), column);
      }
    }
  }

  // The 16x16 matrices at `row` and `column`, which are multiples of 16, as each operand wants them.
  DEVICE Fragment as_left(int row, int column) const {
    return load_matrices<false>(address(row, column, lane_index() % 16, lane_index() / 16));
  }
  DEVICE Fragment as_right(int row, int column) const {
    return load_matrices<true>(address(row, column, lane_index() % 16, lane_index() / 16));
  }
  DEVICE Fragment as_right_transposed(int row, int column) const {
    return load_matrices<false>(address(row, column, lane_index() % 8 + lane_index() / 16 * 8, lane_index() / 8 % 2));
  }

  // Written so that all but one exclusive-or of the lane's own offset folds into the instruction's immediate.
  DEVICE u32 address(int row, int column, int lane_row, int lane_chunk) const {
    const u32 own = lane_row * row_bytes + (lane_chunk ^ lane_row % 8) * 16;
    return base + (own ^ u32(column) % slab_columns * 2) + u32(column) / slab_columns * slab_bytes + row * row_bytes;
  }

  u32 base;
};
