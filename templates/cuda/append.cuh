// A warp writes one head of one token, or all its heads where they share a computed scale. The generated structs
// `Keys`, `Values` and `Rotary` each describe one cache.

template <class Cache>
class CacheWriter {
 public:
  DEVICE CacheWriter(const Arguments& arguments, int token, float* shared)
      : arguments_(arguments), token_(token), values_(shared), scales_(shared + widest_row) {}

  DEVICE void write(int first_head) const {
    const auto cache = Cache::rows(arguments_);
    for (int head = first_head; head < first_head + appended_heads; ++head) {
      if (Cache::scale_group > 0 && (Cache::scale_heads == 1 || head == first_head)) compute_scales(head);
      if (Cache::scale_group == 0 || Cache::scale_heads > 1) load(head);
      for (int d = lane_index(); d < Cache::dim; d += 32)
        values_[d] /= Cache::scale_group > 0 ? scales_[d] : Cache::scale(arguments_, token_, head, d);
      __syncwarp();
      // Where the heads share one row, the last one's stays.
      if (cache.head_stride != 0 || head == kv_heads - 1) {
        auto* row = cache.row(key_outer(arguments_, token_), key_token(arguments_, token_), head);
        store_row(typename Cache::Format(), row, cache.element_stride, values_, Cache::dim);
      }
      __syncwarp();
    }
  }

 private:
  DEVICE void load(int head) const {
    const auto source = Cache::new_rows(arguments_);
    float squares = 0;
    for (int d = lane_index(); d < Cache::dim; d += 32) {
      values_[d] = source.load(source.row(0, token_, head), d);
      squares += values_[d] * values_[d];
    }
    if constexpr (Cache::is_key && has_k_norm) {
      const float factor = 1 / sqrtf(sum_of_lanes(squares, 32) / Cache::dim + norm_eps(arguments_));
      for (int d = lane_index(); d < Cache::dim; d += 32) values_[d] = values_[d] * factor * k_norm(arguments_, d);
    }
    if constexpr (Cache::is_key && rope_pairs > 0) turn();
  }

  DEVICE void turn() const {
    __syncwarp();
    for (int pair = lane_index(); pair < rope_pairs; pair += 32) {
      const float angle = __fmul_rn(rope_pos(arguments_, token_), rope_freq(arguments_, pair));
      const float cosine = outlined_cos(angle);
      const float sine = outlined_sin(angle);
      float& first = values_[rope_is_interleaved ? 2 * pair : pair];
      float& second = values_[rope_is_interleaved ? 2 * pair + 1 : pair + rope_pairs];
      const float x = first;
      first = x * cosine - second * sine;
      second = x * sine + second * cosine;
    }
    __syncwarp();
  }

  // Leaves each element's scale, as it was rounded, and the last head's values.
  DEVICE void compute_scales(int first_head) const {
    for (int head = first_head; head < first_head + Cache::scale_heads; ++head) {
      load(head);
      for (int d = lane_index(); d < Cache::dim; d += 32)
        scales_[d] = fmaxf(fabsf(values_[d]), head == first_head ? 0 : scales_[d]);
    }
    __syncwarp();
    for (int first = 0; first < Cache::dim; first += Cache::scale_group) {
      const int end = min(first + Cache::scale_group, Cache::dim);
      float largest = 0;
      for (int d = first + lane_index(); d < end; d += 32) largest = fmaxf(largest, scales_[d]);
      const float scale = fmaxf(max_of_lanes(largest, 32) / Cache::largest_value, Cache::least_scale);
      const auto stored = quantised(typename Cache::ScaleFormat(), fminf(scale, -lowest_float));
      if (lane_index() == 0) *Cache::scale_entry(arguments_, token_, first_head, first) = stored;
      for (int d = first + lane_index(); d < end; d += 32) scales_[d] = Cache::ScaleFormat::load(&stored, 0, 0);
    }
    __syncwarp();
  }

  const Arguments& arguments_;
  int token_;
  float* values_;
  float* scales_;
};

extern "C" __global__ void __launch_bounds__(threads) append(const __grid_constant__ Arguments arguments) {
  __shared__ float shared[threads / 32][2 * widest_row];
  constexpr int warps_of_token = kv_heads / appended_heads;
  const i64 warp = block_index() * (threads / 32) + warp_index();
  if (warp / warps_of_token >= row_count(arguments)) return;
  const int token = warp / warps_of_token;
  const int first_head = warp % warps_of_token * appended_heads;
  if (!key_mapped(arguments, token)) return;
  CacheWriter<Keys>(arguments, token, shared[warp_index()]).write(first_head);
  if constexpr (Values::dim > 0) CacheWriter<Values>(arguments, token, shared[warp_index()]).write(first_head);
  if constexpr (Rotary::dim > 0) CacheWriter<Rotary>(arguments, token, shared[warp_index()]).write(first_head);
}
