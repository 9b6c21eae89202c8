// Quantised or scaled caches, decoded to the queries' type on their way into shared memory, eight values at a time.

using Eight = float[8];

// A byte in the low bits of 2^23 is converted by a subtraction, which is several times as fast as an instruction for
// it.
DEVICE void decode_bytes(uint2 bytes, int zero, Eight& values) {
#pragma unroll
  for (int i = 0; i < 8; ++i)
    values[i] = __uint_as_float(__byte_perm(i < 4 ? bytes.x : bytes.y, 0x4b000000, 0x7440 + i % 4)) - (0x800000 + zero);
}

DEVICE void decode_signed_bytes(uint2 bytes, Eight& values) {
  decode_bytes({bytes.x ^ 0x80808080, bytes.y ^ 0x80808080}, 128, values);
}

template <class Format, class Chunk>
DEVICE void decode_chunk(Format, Chunk chunk, Eight& values) {
#pragma unroll
  for (int i = 0; i < 8; ++i) values[i] = Format::load(reinterpret_cast<const typename Format::Stored*>(&chunk), 1, i);
}

DEVICE void decode_chunk(I8, uint2 chunk, Eight& values) { decode_signed_bytes(chunk, values); }

#if __CUDA_ARCH__ >= 890
DEVICE void decode_chunk(E4M3, uint2 chunk, Eight& values) {
#pragma unroll
  for (int i = 0; i < 8; i += 2) {
    u32 halves;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(u16((i < 4 ? chunk.x : chunk.y) >> i % 4 * 8)));
    values[i] = F16::decode(halves);
    values[i + 1] = F16::decode(halves >> 16);
  }
}
#endif

template <class Format>
DEVICE void load_one_by_one(const Rows<Format>& cache, const typename Format::Stored* row, int d, bool exists,
                            Eight& values) {
#pragma unroll
  for (int i = 0; i < 8; ++i) values[i] = exists ? cache.load(row, d + i) : 0;
}

// The elements from `d`, a multiple of eight, or zeros.
template <bool is_aligned, class Format>
DEVICE void load_eight(const Rows<Format>& cache, const typename Format::Stored* row, int d, bool exists,
                       Eight& values) {
  if constexpr (!is_aligned) {
    load_one_by_one(cache, row, d, exists, values);
  } else if constexpr (sizeof(*row) == 1) {
    decode_chunk(Format(), exists ? __ldg(reinterpret_cast<const uint2*>(row + d)) : uint2{}, values);
  } else {
    decode_chunk(Format(), exists ? __ldg(reinterpret_cast<const uint4*>(row + d)) : uint4{}, values);
  }
}

// A block's size is even and no more, so its bytes come in pairs.
template <bool is_aligned, int bits>
DEVICE void load_eight(const Rows<Blocks<bits>>& cache, const u8* row, int d, bool exists, Eight& values) {
  const bool has_pairs =
      cache.element_stride == 1 &&
      (reinterpret_cast<u64>(cache.base) | cache.outer_stride | cache.token_stride | cache.head_stride) % 2 == 0;
  if (!has_pairs) return load_one_by_one(cache, row, d, exists, values);
  const u16* block = reinterpret_cast<const u16*>(row) + d / 32 * (1 + 2 * bits);
  const auto pair = [&](int index) -> u32 { return exists ? __ldg(block + index) : 0; };
  const int first = 1 + d % (4 * bits) / 2;
  const uint2 bytes = {pair(first) | pair(first + 1) << 16, pair(first + 2) | pair(first + 3) << 16};
  if constexpr (bits == 8) {
    decode_signed_bytes(bytes, values);
  } else {
    const int shift = d / 16 % 2 * 4;
    decode_bytes({bytes.x >> shift & 0x0f0f0f0f, bytes.y >> shift & 0x0f0f0f0f}, 8, values);
  }
  const float scale = F16::decode(pair(0));
  for (float& value : values) value *= scale;
}

// Writes eight decoded values, each times `scale(d)`, to shared memory.
template <bool is_aligned, class Format, class Scale>
DEVICE void decode_into(u32 target, const Rows<Format>& cache, const typename Format::Stored* row, int d, bool exists,
                        Scale scale) {
  Eight values;
  load_eight<is_aligned>(cache, row, d, exists, values);
  // The scale of a key that does not exist may be NaN.
  const auto scaled = [&](int i) { return values[i] * (exists ? scale(d | i) : 0); };
  const auto pair = [&](int i) { return QFormat::encode_pair(scaled(i), scaled(i + 1)); };
  store_shared(target, {pair(0), pair(2), pair(4), pair(6)});
}
