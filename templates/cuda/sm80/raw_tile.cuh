// A tile of a quantised cache, copied as it is stored. Each warp converts its own fragments in registers.
// Needs: OperandFormat, tile_keys.

#pragma once

#include "cuda/dequantise.cuh"

template <class Format>
constexpr int stored_bytes(Format, int columns) {
  return columns;
}

template <int bits>
constexpr int stored_bytes(Blocks<bits>, int columns) {
  return columns / 32 * (2 + 4 * bits);
}

// The 16 bits at a constant `offset`, which then folds into the instruction.
INLINE u16 bytes_at(u32 address, int offset) { return (&shared_at<u16>(address))[offset / 2]; }

// Elements `d + own` and the next of the row at `row`. `d` is a multiple of 8, and `own` stays within its 16.
template <class Format>
INLINE Chunk<Format> stored_pair(Format, u32 row, int d, int own) {
  return {{{bytes_at(row + own, d)}}};
}

template <int bits>
INLINE Chunk<Blocks<bits>> stored_pair(Blocks<bits>, u32 row, int d, int own) {
  const int block = d / 32 * (2 + 4 * bits);
  return {{bytes_at(row, block), bytes_at(row + own, block + 2 + d % (4 * bits))}};
}

// The first two elements of a chunk, as operands.
template <class Format, class Operand>
INLINE u32 to_operands(const Chunk<Format>& chunk, Operand, int d, auto... factor) {
  Eight values;
  chunk.dequantise(d, values);
  return Operand::pack((values[0] * ... * factor), (values[1] * ... * factor));
}

INLINE u32 to_operands(const Chunk<E4M3>& chunk, F16, int) { return e4m3_to_f16(chunk.words.each[0]); }

// A byte in the low bits of 1,024 is converted by a subtraction, two at a time.
INLINE u32 bytes_to_f16(u32 bytes, u32 zero) {
  u32 halves;
  asm("sub.f16x2 %0, %1, %2;" : "=r"(halves) : "r"(__byte_perm(bytes, 0x64, 0x4140)), "r"(0x64006400 + 0x10001 * zero));
  return halves;
}

INLINE u32 to_operands(const Chunk<I8>& chunk, F16, int) { return bytes_to_f16(chunk.words.each[0] ^ 0x8080, 128); }

template <int bits>
INLINE u32 to_operands(const Chunk<Blocks<bits>>& chunk, F16, int d) {
  const u32 bytes = chunk.pairs[1];
  const u32 steps = bits == 8 ? bytes_to_f16(bytes ^ 0x8080, 128) : bytes_to_f16(bytes >> d / 16 % 2 * 4 & 0x0f0f, 8);
  return multiply_halves(steps, __byte_perm(chunk.pairs[0], 0, 0x1010));
}

template <class Cache, int pitch>
struct RawTile {
  using Format = typename Cache::Format;

  // All threads of the block start `width` columns from `first_column`, with zeros beyond the cache's.
  template <int first_column, int width>
  INLINE void start(const Arguments& arguments, const WorkItem& item, int first_position) const {
    constexpr int bytes = stored_bytes(Format(), smaller(Cache::columns - first_column, width));
    constexpr int all_bytes = stored_bytes(Format(), width);
    const auto cache = Cache::rows(arguments);
    const auto locate = key_locator(cache, arguments, item, first_position, stored_bytes(Format(), first_column));
    if constexpr (Cache::is_aligned && bytes % 16 == 0 && stored_bytes(Format(), first_column) % 16 == 0) {
      copy_rows<16, bytes, all_bytes>(locate);
    } else if (cache.element_stride == 1 &&
               (reinterpret_cast<u64>(cache.base) | cache.outer_stride | cache.token_stride | cache.head_stride) % 4 ==
                   0) {
      copy_rows<4, bytes, all_bytes>(locate);
    } else {
      for_each_source<threads, tile_keys>(locate, [&](u32 row, const u8* source, bool exists) {
#pragma unroll 1
        for (int byte = threadIdx.x % 8; byte < all_bytes; byte += 8)
          shared_at<u8>(base + row * pitch + byte) = exists && byte < bytes ? source[byte * cache.element_stride] : 0;
      });
    }
  }

  // Of 16 keys from `key` and 16 columns, as `SharedTile::as_Bt` gives them.
  INLINE Fragment as_Bt(int key, int column) const {
    Fragment matrix;
    for_each<2, 2>([&](int half, int part) {
      const u32 row = base + (key + 8 * half + lane_index() / 4) * pitch;
      matrix.quarters[2 * half + part] = pair_at(row, column + 8 * part, lane_index() % 4 * 2);
    });
    return matrix;
  }

  // The same for `as_B`, but that the first half has the even columns, and the second the odd ones. `factor(j)`, if
  // there is one, is that of the lane's key `j`.
  INLINE Fragment as_B(int key, int column, auto... factor) const {
    Fragment matrix;
    for_each<2>([&](int part) {
      u32 pairs[2];
      for_each<2>([&](int i) {
        const u32 row = base + (key + 8 * part + lane_index() % 4 * 2 + i) * pitch;
        pairs[i] = pair_at(row, column, lane_index() / 4 * 2, factor(2 * part + i)...);
      });
      matrix.quarters[part] = __byte_perm(pairs[0], pairs[1], 0x5410);
      matrix.quarters[2 + part] = __byte_perm(pairs[0], pairs[1], 0x7632);
    });
    return matrix;
  }

  u32 base;

 private:
  static INLINE u32 pair_at(u32 row, int d, int own, auto... factor) {
    return to_operands(stored_pair(Format(), row, d, own), OperandFormat(), d, factor...);
  }

  template <int unit, int bytes, int all_bytes>
  INLINE void copy_rows(auto locate) const {
    for_each_source<threads, tile_keys>(locate, [&](u32 row, const u8* source, bool exists) {
      for_each<ceil_div(all_bytes, 8 * unit)>([&](int turn) {
        const int byte = (8 * turn + threadIdx.x % 8) * unit;
        if (byte >= all_bytes) return;
        const u32 target = base + row * pitch + byte;
        if constexpr (unit == 16) cp_async(target, source + byte, exists && byte < bytes);
        if constexpr (unit == 4) cp_async_word(target, source + byte, exists && byte < bytes);
      });
    });
  }
};
