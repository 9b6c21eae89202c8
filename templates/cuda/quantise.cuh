// Rounding into a cache: to nearest even, and finite values saturate. The format is chosen by overloading.

DEVICE float saturated(float x, float largest) {
  return fabsf(x) > largest && fabsf(x) < -minus_infinity() ? copysignf(largest, x) : x;
}

// Adding a power of two whose last place is the format's step rounds the magnitude, and leaves the count of steps in
// the low bits. A count that reaches the next power of two carries into the exponent.
DEVICE int quantised_fp8(float x, int kept_bits, int least_exponent, float largest) {
  if (x != x) return 0x7f;
  const float magnitude = fminf(fabsf(x), largest);
  const int exponent = max((__float_as_int(magnitude) >> 23) - 127, least_exponent);
  const int shift = (exponent + 127 + 23 - kept_bits) << 23;
  const int steps = __float_as_int(__fadd_rn(magnitude, __int_as_float(shift))) - shift;
  return (((exponent - least_exponent) << kept_bits) + steps) | (__float_as_int(x) >> 24 & 0x80);
}

DEVICE float quantised(F32, float x) { return x; }
DEVICE u16 quantised(F16, float x) { return F16::encode(saturated(x, 65504)); }
DEVICE u16 quantised(BF16, float x) { return BF16::encode(saturated(x, 0x1.fep127f)); }
DEVICE i8 quantised(I8, float x) { return x == x ? __float2int_rn(fminf(fmaxf(x, -128), 127)) : 0; }
DEVICE i8 quantised(E4M3, float x) { return quantised_fp8(x, 3, -6, 448); }
// Infinity's code follows that of the largest value.
DEVICE u8 quantised(E5M2, float x) { return quantised_fp8(x, 2, -14, 57344) + (fabsf(x) == -minus_infinity()); }

// A whole warp calls these, for `dim` values and a row whose stored elements lie `step` apart.

template <class Format>
DEVICE void store_row(Format format, typename Format::Stored* row, i64 step, const float* values, int dim) {
  for (int d = lane_index(); d < dim; d += 32) row[d * step] = quantised(format, values[d]);
}

// In ggml's order of operations, so that ties fall as they do there.
template <int bits>
DEVICE void store_row(Blocks<bits>, u8* row, i64 step, const float* values, int dim) {
  const int lane = lane_index();
  for (int first = 0; first < dim; first += 32, row += (2 + 4 * bits) * step) {
    const float x = values[first + lane];
    const float largest = max_of_lanes(fabsf(x), 32);
    const int first_largest = reduce_lanes(fabsf(x) == largest ? lane : 31, 32, [](int a, int b) { return min(a, b); });
    const float scale = bits == 8 ? largest / 127 : values[first + first_largest] / -8;
    const float scaled = __fmul_rn(x, scale == 0 ? 0 : 1 / scale);
    if (lane < 2) row[lane * step] = quantised(F16(), scale) >> 8 * lane;
    if constexpr (bits == 8) {
      row[(2 + lane) * step] = int(roundf(scaled));
    } else {
      const int nibble = min(int(__fadd_rn(scaled, 8.5f)), 15);
      const int high = __shfl_xor_sync(all_lanes, nibble, 16);
      if (lane < 16) row[(2 + lane) * step] = nibble | high << 4;
    }
  }
}
