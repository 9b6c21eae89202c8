// A tile of keys or values passes through threadgroup memory in slices of columns, decoded once for all rows.

using Quad = vec<Operand, 4>;

// The padding spreads a column over the banks.
constant constexpr int slice_pitch = slice_width + 16 / sizeof(Operand);
constant constexpr int slice_quads = tile_keys * slice_pitch / 4;
constant constexpr int threads_per_key = threads / tile_keys;
static_assert(threads_per_key * tile_keys == threads && slice_width % 16 == 0, "the threads share a slice evenly");

INLINED Quad to_operands(float4 quad) {
  return vec<Operand, 4>(Operand(quad[0]), Operand(quad[1]), Operand(quad[2]), Operand(quad[3]));
}

// Each thread serves one key of the tile, and so looks up one page. All threads call it together.
class Stager {
 public:
  INLINED Stager(const thread WorkItem& item, threadgroup Quad* slice, int first_place) thread {
    const int index = 32 * item.simd + item.lane;
    key_ = locate_key(item, first_place + index / threads_per_key);
    target_ = slice + index / threads_per_key * (slice_pitch / 4);
    first_quad_ = index % threads_per_key;
  }

  // Each fills the slice with the columns from `first`, as far as `end`.
  INLINED void keys(const thread WorkItem& item, int first, int end) const thread { fill<false>(item, first, end); }
  INLINED void values(const thread WorkItem& item, int first, int end) const thread { fill<true>(item, first, end); }

 private:
  template <bool of_values>
  INLINED void fill(const thread WorkItem& item, int first, int end) const thread {
    threadgroup_barrier(mem_flags::mem_threadgroup);  // The last slice has been read.
    UNROLL for (int step = 0; step < slice_width / 4; step += threads_per_key) {
      const int quad = step + first_quad_;
      const int d = first + 4 * quad;
      if (quad >= slice_width / 4 || d >= end) break;
      float4 loaded = 0;
      if (key_.exists()) loaded = of_values ? value_quad(item, key_, d) : key_quad(item, key_, d);
      target_[quad] = to_operands(loaded);
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);  // This one has been written.
  }

  Key key_;
  threadgroup Quad* target_;
  int first_quad_;
};

// `count` elements of a slice, from a multiple of `count`.
template <int count>
INLINED vec<Operand, count> read_slice(const threadgroup Quad* slice, int key, int column) {
  return reinterpret_cast<const threadgroup vec<Operand, count>*>(slice)[u32(key * slice_pitch + column) / count];
}
