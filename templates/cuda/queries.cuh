// `q_norm` and `rope`.

constexpr bool prepares_queries = has_q_norm || rope_pairs > 0;

// The cosine and sine. Whole turns are dropped in f64, which spares a long sequence's angles the library's slow path.
DEVICE float2 rotation(float angle) {
  const double turns = angle * 0.15915494309189535;
  float2 result;
  sincospif(2 * float(turns - rint(turns)), &result.y, &result.x);
  return result;
}

// One warp normalises and turns the query of row `r` in place. `query` has `get(d)` and `set(d, value)`.
template <class Query>
DEVICE void prepare_query(const Arguments& arguments, const WorkItem& item, int r, Query query) {
  float factor = 1;
  if constexpr (has_q_norm) {
    float squares = 0;
    for (int d = lane_index(); d < head_dim; d += 32) squares += query.get(d) * query.get(d);
    factor = 1 / sqrtf(sum_of_lanes(squares, 32) / head_dim + norm_eps(arguments));
    __syncwarp();
  }
  const auto normalised = [&](int d) {
    return has_q_norm ? query.get(d) * (factor * q_norm(arguments, d)) : query.get(d);
  };
  if constexpr (rope_pairs > 0) {
    const float position = rope_pos(arguments, item.tile.sequence, item.row(arguments, r));
    for (int pair = lane_index(); pair < rope_pairs; pair += 32) {
      const int first = rope_is_interleaved ? 2 * pair : pair;
      const int second = first + (rope_is_interleaved ? 1 : rope_pairs);
      const auto [cosine, sine] = rotation(__fmul_rn(position, rope_freq(arguments, pair)));
      const float x = normalised(first);
      const float y = normalised(second);
      query.set(first, x * cosine - y * sine);
      query.set(second, x * sine + y * cosine);
    }
  }
  if constexpr (has_q_norm) {
    for (int d = 2 * rope_pairs + lane_index(); d < head_dim; d += 32) query.set(d, normalised(d));
  }
}
