// Queries, keys and values as the products see them: decoded, scaled, four elements at a time, and zero beyond the
// head. So every family takes every layout and format.

// The columns of the first product: the head, and then its rotary part, each in whole quads.
constant constexpr int head_columns = round_up(head_dim, 4);
constant constexpr int depth = head_columns + round_up(pe_dim, 4);

// A row of `q`, normalised and turned.
class Query {
 public:
  INLINED Query(const thread WorkItem& item, int r) thread : r_(r) {
    if (!has_q_norm || !item.is_active(r)) return;
    float squares = 0;
    for (int d = 0; d < head_dim; d += 4) {
      const float4 quad = stored(item, d);
      squares += metal::dot(quad, quad);
    }
    factor_ = precise::rsqrt(squares / head_dim + norm_eps(item.arguments));
  }

  INLINED float4 quad(const thread WorkItem& item, int d) const thread {
    if (!item.is_active(r_) || d >= depth) return 0;
    const auto q_pe = q_pe_rows(item.arguments);
    if (pe_dim > 0 && d >= head_columns) return q_pe.load_quad<pe_dim>(item.row_in(q_pe, r_), d - head_columns);
    if constexpr (!has_q_norm && rope_pairs == 0) return stored(item, d);
    float4 result = 0;
    for (int i = 0; i < 4 && d + i < head_dim; ++i) result[i] = turned(item, d + i);
    return result;
  }

 private:
  INLINED float4 stored(const thread WorkItem& item, int d) const thread {
    const auto q = q_rows(item.arguments);
    return q.load_quad<head_dim>(item.row_in(q, r_), d);
  }

  INLINED float normalised(const thread WorkItem& item, int d) const thread {
    const auto q = q_rows(item.arguments);
    const float value = q.load(item.row_in(q, r_), d);
    return has_q_norm ? value * factor_ * q_norm(item.arguments, d) : value;
  }

  // Not forced inline: the sines would be repeated for every quad that a thread holds.
  float turned(const thread WorkItem& item, int d) const thread {
    if (d >= 2 * rope_pairs) return normalised(item, d);
    const bool is_second = rope_is_interleaved ? d % 2 == 1 : d >= rope_pairs;
    const int distance = rope_is_interleaved ? 1 : int(rope_pairs);
    const int pair = rope_is_interleaved ? d / 2 : d - (is_second ? distance : 0);
    const float angle = rope_pos(item.arguments, item.tile.sequence, item.row(r_)) * rope_freq(item.arguments, pair);
    const float partner = is_second ? normalised(item, d - distance) : -normalised(item, d + distance);
    return normalised(item, d) * precise::cos(angle) + partner * precise::sin(angle);
  }

  int r_;
  float factor_ = 1;
};

// A key's place in the cache.
struct Key {
  INLINED bool exists() const thread { return outer >= 0; }

  template <class Tensor>
  INLINED device typename Tensor::Stored* row_in(Tensor rows, const thread WorkItem& item) const thread {
    return rows.row(outer, token, item.first_head / group);
  }

  int index, outer, token;
};

INLINED Key locate_key(const thread WorkItem& item, int place) {
  const int k_idx = item.key_at(place);
  if (!item.has_key(k_idx)) return {k_idx, -1, 0};
  return {k_idx, key_outer(item.arguments, item.tile.sequence, k_idx),
          key_token(item.arguments, item.tile.sequence, k_idx)};
}

// These two take a key that exists.

INLINED float4 key_quad(const thread WorkItem& item, Key key, int d) {
  if (d >= depth) return 0;
  const auto k_pe = k_pe_rows(item.arguments);
  if (pe_dim > 0 && d >= head_columns) return k_pe.load_quad<pe_dim>(key.row_in(k_pe, item), d - head_columns);
  const auto k = k_rows(item.arguments);
  float4 quad = k.load_quad<head_dim>(key.row_in(k, item), d);
  UNROLL for (int i = 0; i < 4; ++i) quad[i] *=
      k_scale(item.arguments, item.tile.sequence, item.first_head, key.index, min(d + i, head_dim - 1));
  return quad;
}

INLINED float4 value_quad(const thread WorkItem& item, Key key, int d) {
  if (d >= value_dim) return 0;
  const auto v = v_rows(item.arguments);
  float4 quad = v.load_quad<value_dim>(key.row_in(v, item), d);
  UNROLL for (int i = 0; i < 4; ++i) quad[i] *=
      v_scale(item.arguments, item.tile.sequence, item.first_head, key.index, min(d + i, value_dim - 1));
  return quad;
}
