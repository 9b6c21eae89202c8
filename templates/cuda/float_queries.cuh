// Queries as rows of f32 in shared memory.

constexpr int depth = head_dim + pe_dim;

struct StoredQuery {
  DEVICE float get(int d) const { return elements[d]; }
  DEVICE void set(int d, float value) const { elements[d] = value; }

  float* elements;
};

// One warp loads, prepares and scales a row.
DEVICE void load_query(const Arguments& arguments, const WorkItem& item, int r, float* query) {
  const auto q = q_rows(arguments);
  const auto q_pe = q_pe_rows(arguments);
  for (int d = lane_index(); d < depth; d += 32) {
    query[d] = !item.is_active(r) ? 0
               : d < head_dim     ? q.load(item.row_in(q, r), d)
                                  : q_pe.load(item.row_in(q_pe, r), d - head_dim);
  }
  if constexpr (prepares_queries) {
    __syncwarp();
    prepare_query(arguments, item, r, StoredQuery{query});
    __syncwarp();
  }
  const float factor = scale(arguments, item.tile.sequence, item.row(arguments, r));
  for (int d = lane_index(); d < depth; d += 32) query[d] *= factor;
}
