// A SIMD-group writes one head of one token, or all its heads where they share a computed scale. The generated structs
// `Keys`, `Values` and `Rotary` each describe one cache.

template <class Cache>
class CacheWriter {
 public:
  INLINED CacheWriter(constant Arguments& arguments, int token, int lane, threadgroup float* memory) thread
      : arguments_(arguments),
        token_(token),
        lane_(lane),
        values_(memory),
        scales_(memory + widest_row) {}

  INLINED void write(int first_head) const thread {
    const auto cache = Cache::rows(arguments_);
    for (int head = first_head; head < first_head + simd_heads; ++head) {
      if (Cache::scale_group > 0 && (Cache::scale_heads == 1 || head == first_head)) compute_scales(head);
      if (Cache::scale_group == 0 || Cache::scale_heads > 1) load(head);
      for (int d = lane_; d < Cache::dim; d += 32)
        values_[d] /= Cache::scale_group > 0 ? float(scales_[d]) : Cache::scale(arguments_, token_, head, d);
      // Where the heads share one row, the last one's stays.
      if (cache.head_stride != 0 || head == kv_heads - 1) {
        store_row(typename Cache::Format(),
                  cache.row(key_outer(arguments_, token_), key_token(arguments_, token_), head), cache.element_stride,
                  values_, Cache::dim, lane_);
      }
    }
  }

 private:
  // Element `d` belongs to lane `d % 32`, except between two of these.
  static INLINED void share() { simdgroup_barrier(mem_flags::mem_threadgroup); }

  INLINED void load(int head) const thread {
    const auto source = Cache::new_rows(arguments_);
    float squares = 0;
    for (int d = lane_; d < Cache::dim; d += 32) {
      const float value = source.load(source.row(0, token_, head), d);
      values_[d] = value;
      squares = fma(value, value, squares);
    }
    if constexpr (Cache::is_key && has_k_norm) {
      const float factor = precise::rsqrt(simd_sum(squares) / Cache::dim + norm_eps(arguments_));
      for (int d = lane_; d < Cache::dim; d += 32) values_[d] = values_[d] * factor * k_norm(arguments_, d);
    }
    if constexpr (Cache::is_key && rope_pairs > 0) turn();
  }

  INLINED void turn() const thread {
    share();
    for (int pair = lane_; pair < rope_pairs; pair += 32) {
      const float angle = rope_pos(arguments_, token_) * rope_freq(arguments_, pair);
      const float cosine = precise::cos(angle);
      const float sine = precise::sin(angle);
      const int first = rope_is_interleaved ? 2 * pair : pair;
      const int second = rope_is_interleaved ? first + 1 : first + rope_pairs;
      const float x = values_[first];
      const float y = values_[second];
      values_[first] = x * cosine - y * sine;
      values_[second] = x * sine + y * cosine;
    }
    share();
  }

  // Leaves each element's scale, as it was rounded, and the last head's values.
  INLINED void compute_scales(int first_head) const thread {
    for (int head = first_head; head < first_head + Cache::scale_heads; ++head) {
      load(head);
      for (int d = lane_; d < Cache::dim; d += 32)
        scales_[d] = precise::fmax(precise::fabs(values_[d]), head == first_head ? 0 : float(scales_[d]));
    }
    share();
    for (int first = 0; first < Cache::dim; first += Cache::scale_group) {
      const int end = min(first + Cache::scale_group, int(Cache::dim));
      float largest = 0;
      for (int d = first + lane_; d < end; d += 32) largest = precise::fmax(largest, scales_[d]);
      const float scale = precise::fmax(simd_max(largest) / Cache::largest_value, Cache::least_scale);
      const auto stored = quantised(typename Cache::ScaleFormat(), limited(scale, as_type<float>(infinity_bits - 1)));
      if (lane_ == 0) *Cache::scale_entry(arguments_, token_, first_head, first) = stored;
      for (int d = first + lane_; d < end; d += 32) scales_[d] = float(stored);
    }
    share();
  }

  constant Arguments& arguments_;
  int token_, lane_;
  threadgroup float* values_;
  threadgroup float* scales_;
};

KERNEL(append) {
  threadgroup float memory[threads / 32][2 * widest_row];
  constexpr int simds_of_token = kv_heads / simd_heads;
  const Position position = POSITION;
  const i64 simd = i64(position.threadgroup_index) * (threads / 32) + position.simd;
  if (simd / simds_of_token >= row_count(arguments)) return;
  const int token = int(simd / simds_of_token);
  const int first_head = int(simd % simds_of_token) * simd_heads;
  if (!key_mapped(arguments, token)) return;
  threadgroup float* own = memory[position.simd];
  CacheWriter<Keys>(arguments, token, position.lane, own).write(first_head);
  if constexpr (Values::dim > 0) CacheWriter<Values>(arguments, token, position.lane, own).write(first_head);
  if constexpr (Rotary::dim > 0) CacheWriter<Rotary>(arguments, token, position.lane, own).write(first_head);
}
