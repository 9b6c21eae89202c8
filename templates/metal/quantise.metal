// Rounding into a cache: to nearest even, and finite values saturate. The format is chosen by overloading. Magnitudes
// are compared as bits, so that infinities need no care.

INLINED u32 magnitude_bits(float x) { return as_type<u32>(x) & int_max; }

// Within `largest` of zero, even if it is infinite.
INLINED float limited(float x, float largest) {
  return as_type<float>((as_type<u32>(x) & ~u32(int_max)) | min(magnitude_bits(x), as_type<u32>(largest)));
}

INLINED float saturated(float x, float largest) { return magnitude_bits(x) < infinity_bits ? limited(x, largest) : x; }

// The magnitude is counted in the steps of its exponent. A count that reaches the next power of two carries into it.
INLINED int quantised_fp8(float x, int kept_bits, int least_exponent, float largest) {
  if (is_nan(x)) return 0x7f;
  const u32 magnitude = magnitude_bits(limited(x, largest));
  const int exponent = max(int(magnitude >> 23) - 127, least_exponent);
  const int steps = int(precise::rint(as_type<float>(magnitude) * as_type<float>((127 + kept_bits - exponent) << 23)));
  return (((exponent - least_exponent) << kept_bits) + steps) | (as_type<int>(x) >> 24 & 0x80);
}

INLINED float quantised(F32, float x) { return x; }
INLINED half quantised(F16, float x) { return half(saturated(x, 65504)); }
INLINED bfloat quantised(BF16, float x) { return bfloat(saturated(x, as_type<float>(0x7f7f0000))); }
INLINED i8 quantised(I8, float x) { return is_nan(x) ? 0 : min(int(precise::rint(limited(x, 128))), 127); }
INLINED i8 quantised(E4M3, float x) { return quantised_fp8(x, 3, -6, 448); }
// Infinity's code follows that of the largest value.
INLINED u8 quantised(E5M2, float x) {
  return is_nan(x) ? 0x7f : quantised_fp8(x, 2, -14, 57344) + (magnitude_bits(x) >= infinity_bits);
}

// A whole SIMD-group calls these, for `dim` values and a row whose stored elements lie `step` apart.

template <class Code>
INLINED void store_row(Elementwise<Code> format, device typename Code::Stored* row, i64 step,
                       const threadgroup float* values, int dim, int lane) {
  for (int d = lane; d < dim; d += 32) row[d * step] = quantised(format, values[d]);
}

// In ggml's order of operations, so that ties fall as they do there.
template <int bits>
INLINED void store_row(Blocks<bits>, device u8* row, i64 step, const threadgroup float* values, int dim, int lane) {
  for (int first = 0; first < dim; first += 32, row += (2 + 4 * bits) * step) {
    const float x = values[first + lane];
    const float largest = simd_max(precise::fabs(x));
    const int first_largest = simd_min(precise::fabs(x) == largest ? lane : 31);
    const float scale = bits == 8 ? largest / 127 : simd_shuffle(x, ushort(first_largest)) / -8;
    const float scaled = x * (scale == 0 ? 0 : 1 / scale);
    if (lane < 2) row[lane * step] = u8(as_type<u16>(quantised(F16(), scale)) >> 8 * lane);
    if constexpr (bits == 8) {
      row[(2 + lane) * step] = u8(int(precise::round(scaled)));
    } else {
      const int nibble = min(int(scaled + 8.5f), 15);
      const int high = simd_shuffle_xor(nibble, ushort(16));
      if (lane < 16) row[(2 + lane) * step] = u8(nibble | high << 4);
    }
  }
}
