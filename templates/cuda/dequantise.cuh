// Quantised or scaled caches, dequantised to the type of the products on their way into shared memory.
// Needs: dequantise_batch, has_k_scale, has_v_scale, head_dim, k_is_aligned, k_pe_rows, k_rows, k_scale, KFormat,
// KPeFormat, OperandFormat, pe_dim, Sequence, v_is_aligned, v_rows, v_scale, value_dim, VFormat.

#pragma once

#include "cuda/gather.cuh"

using Eight = float[8];

INLINE u32 multiply_halves(u32 x, u32 y) {
  asm("mul.f16x2 %0, %0, %1;" : "+r"(x) : "r"(y));
  return x;
}

INLINE u32 e4m3_to_f16(u16 bits) {
  // The instruction reached sm_89 one release after sm_90.
#if __CUDA_ARCH__ >= (__CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ == 0 ? 900 : 890)
  u32 halves;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(bits));
  return halves;
#else
  // As `E4M3::to_float` does, two at a time.
  constexpr u32 two_of_256 = 0x5c005c00;
  const u32 high_bytes = __byte_perm(bits, 0, 0x1404);
  const u32 magnitudes = high_bytes >> 1 & 0x3f803f80;
  const u32 nans = (magnitudes + 0x00800080) & 0x40004000;
  return multiply_halves((high_bytes & 0x80008000) | magnitudes | nans, two_of_256);
#endif
}

// A byte in the low bits of 2^23 is converted by a subtraction, which is several times as fast as `cvt`.
INLINE void dequantise_bytes(u32 low, u32 high, int zero, Eight& values) {
#pragma unroll
  for (int i = 0; i < 8; ++i)
    values[i] = __uint_as_float(__byte_perm(i < 4 ? low : high, 0x4b000000, 0x7440 + i % 4)) - (0x800000 + zero);
}

INLINE void dequantise_signed_bytes(u32 low, u32 high, Eight& values) {
  dequantise_bytes(low ^ 0x80808080, high ^ 0x80808080, 128, values);
}

// Eight elements of a row, as they are stored. `d` is that of the first, and a multiple of eight.
template <class Format>
struct Chunk {
  using Stored = typename Format::Stored;
  struct alignas(8 * sizeof(Stored)) Words {
    u32 each[2 * sizeof(Stored)];
  };

  template <bool is_aligned>
  INLINE void fetch(const Rows<Format>& cache, const Stored* row, int d, bool exists) {
    words = {};
    if constexpr (is_aligned) {
      if (exists) words = *reinterpret_cast<const Words*>(row + d);
    } else {
      for_each<8>([&](int i) {
        const u32 bits = exists ? __ldg(row + (d + i) * cache.element_stride) & ((1 << 8 * sizeof(Stored)) - 1) : 0;
        words.each[i * sizeof(Stored) / 4] |= bits << 8 * (i * sizeof(Stored) % 4);
      });
    }
  }

  INLINE void dequantise(int, Eight& values) const { dequantise_as(Format(), values); }

  Words words;

 private:
  template <class Any>
  INLINE void dequantise_as(Any, Eight& values) const {
    for_each<8>([&](int i) {
      const Stored stored = words.each[i * sizeof(Stored) / 4] >> 8 * (i * sizeof(Stored) % 4);
      values[i] = Format::to_float(stored);
    });
  }

  INLINE void dequantise_as(I8, Eight& values) const { dequantise_signed_bytes(words.each[0], words.each[1], values); }

  INLINE void dequantise_as(E4M3, Eight& values) const {
    for_each<4, 2>([&](int pair, int i) {
      values[2 * pair + i] = F16::to_float(e4m3_to_f16(words.each[pair / 2] >> pair % 2 * 16) >> 16 * i);
    });
  }
};

template <>
struct Chunk<F32> {
  template <bool is_aligned>
  INLINE void fetch(const Rows<F32>& tensor, const float* row, int d, bool exists) {
    if constexpr (is_aligned) {
      for_each<2>([&](int i) { halves[i] = exists ? reinterpret_cast<const float4*>(row + d)[i] : float4{}; });
    } else {
      const auto at = [&](int i) { return exists ? tensor.load(row, d + i) : 0; };
      for_each<2>([&](int i) { halves[i] = {at(4 * i), at(4 * i + 1), at(4 * i + 2), at(4 * i + 3)}; });
    }
  }

  INLINE void dequantise(int, Eight& values) const {
    for_each<2, 4>([&](int half, int i) { values[4 * half + i] = (&halves[half].x)[i]; });
  }

  float4 halves[2];
};

template <int bits>
struct Chunk<Blocks<bits>> {
  // A block's size is even and no more, so at best its bytes come in pairs.
  template <bool is_aligned>
  INLINE void fetch(const Rows<Blocks<bits>>& cache, const u8* row, int d, bool exists) {
    const i64 step = cache.element_stride;
    const u8* block = row + d / 32 * (2 + 4 * bits) * step;
    const bool has_pairs = step == 1 && reinterpret_cast<u64>(block) % 2 == 0;
    for_each<5>([&](int i) {
      const int byte = i == 0 ? 0 : d % (4 * bits) + 2 * i;
      pairs[i] = exists && has_pairs ? __ldg(reinterpret_cast<const u16*>(block + byte)) : 0;
    });
    if (!exists || has_pairs) return;
    // Unrolled, this would keep a multiple of the stride in registers for every byte.
    u64 bytes = 0;
#pragma unroll 1
    for (int i = 9; i >= 0; --i) {
      const u8 byte = block[(i < 2 ? i : d % (4 * bits) + i) * step];
      if (i < 2) pairs[0] = pairs[0] << 8 | byte;
      if (i >= 2) bytes = bytes << 8 | byte;
    }
    for_each<4>([&](int i) { pairs[i + 1] = bytes >> 16 * i; });
  }

  INLINE void dequantise(int d, Eight& values) const {
    const u32 low = pairs[1] | u32(pairs[2]) << 16;
    const u32 high = pairs[3] | u32(pairs[4]) << 16;
    if constexpr (bits == 8) {
      dequantise_signed_bytes(low, high, values);
    } else {
      const int shift = d / 16 % 2 * 4;
      dequantise_bytes(low >> shift & 0x0f0f0f0f, high >> shift & 0x0f0f0f0f, 8, values);
    }
    for (float& value : values) value *= F16::to_float(pairs[0]);
  }

  u16 pairs[5];  // The block's scale, and then the eight bytes.
};

INLINE void store_operands(u32 chunk, const Eight& values) {
  const auto pair = [&](int i) { return OperandFormat::pack(values[i], values[i + 1]); };
  shared_at<uint4>(chunk) = {pair(0), pair(2), pair(4), pair(6)};
}

INLINE float no_scale(const Arguments&, const Sequence&, int, int, int) { return 1; }

template <class StoredFormat, int row_columns, bool has_aligned_rows, bool has_scale_hook, auto rows_hook,
          auto scale_hook>
struct StoredCache {
  using Format = StoredFormat;
  static constexpr int columns = row_columns;
  static constexpr bool is_aligned = has_aligned_rows;
  static constexpr bool has_scale = has_scale_hook;

  static INLINE Rows<Format> rows(const Arguments& arguments) { return rows_hook(arguments); }
  static INLINE float scale(const Arguments& arguments, const WorkItem& item, int k_idx, int d) {
    return scale_hook(arguments, item.tile.sequence, item.first_head, k_idx, d);
  }
};
using KeyCache = StoredCache<KFormat, head_dim, k_is_aligned, has_k_scale, k_rows, k_scale>;
using ValueCache = StoredCache<VFormat, value_dim, v_is_aligned, has_v_scale, v_rows, v_scale>;
using RotaryCache = StoredCache<KPeFormat, pe_dim, true, false, k_pe_rows, no_scale>;

// A group of threads fills `width` columns of a tile, from its column `first`, with a cache's from `first_column`, and
// with zeros where there is nothing. Eight threads share a row. Each fetches `dequantise_batch` chunks before it
// dequantises any, so that their latencies overlap. `await_tile` is called before the tile is written.
template <class Cache, int group_threads, int first_column, int width, int first = 0, int rows, class AwaitTile>
INLINE void dequantise_tile(const Arguments& arguments, const WorkItem& item, int first_position, SharedTile<rows> tile,
                            AwaitTile await_tile) {
  constexpr int slabs = ceil_div(width, 64);
  constexpr int pass_rows = group_threads / 8;
  constexpr int batch_chunks = sizeof(typename Cache::Format::Stored) == 4 ? dequantise_batch / 4 : dequantise_batch;
  constexpr int batches = ceil_div(ceil_div(rows, pass_rows), ceil_div(batch_chunks, slabs));
  constexpr int passes = ceil_div(rows, pass_rows * batches);
  const int own_chunk = threadIdx.x % 8;
  const auto column_in = [&](int slab) { return first_column + 64 * slab + 8 * own_chunk; };
  const auto cache = Cache::rows(arguments);
#pragma unroll 1
  for (int first_row = 0; first_row < rows; first_row += passes * pass_rows) {
    const auto row_in = [&](int pass) { return first_row + pass * pass_rows + threadIdx.x % group_threads / 8; };
    const auto is_inside = [&](int pass) { return rows % (passes * pass_rows) == 0 || row_in(pass) < rows; };
    int keys[passes];
    bool exist[passes];
    const typename Cache::Format::Stored* sources[passes];
    for_each<passes>([&](int pass) {
      keys[pass] = key_at(arguments, item, first_position + row_in(pass));
      exist[pass] = is_inside(pass) & key_exists(arguments, item.tile.sequence, keys[pass]);
      sources[pass] = key_row(cache, arguments, item, keys[pass]);
    });

    Chunk<typename Cache::Format> chunks[passes][slabs];
    Eight scales[passes][slabs];  // Mostly equal, and then one register.
    for_each<passes, slabs>([&](int pass, int slab) {
      const bool exists = exist[pass] & (column_in(slab) < Cache::columns);
      chunks[pass][slab].template fetch<Cache::is_aligned>(cache, sources[pass], column_in(slab), exists);
      for_each<8>([&](int i) {
        const float scale = Cache::scale(arguments, item, keys[pass], column_in(slab) | i);
        scales[pass][slab][i] = exists || !Cache::has_scale ? scale : 0;  // That of a missing key may be NaN.
      });
    });

    if (first_row == 0) await_tile();
    for_each<passes, slabs>([&](int pass, int slab) {
      if (!is_inside(pass) || column_in(slab) >= first_column + width) return;
      Eight values;
      chunks[pass][slab].dequantise(column_in(slab), values);
      for_each<8>([&](int i) { values[i] *= scales[pass][slab][i]; });
      const int target_chunk = first / 8 + own_chunk;
      store_operands(tile.slab(target_chunk / 8 + slab).chunk(row_in(pass), target_chunk % 8), values);
    });
  }
}
