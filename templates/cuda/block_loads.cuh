// How all threads of a block fill a tile for mma.sync.

constexpr int depth = ceil_div(head_dim + pe_dim, 16) * 16;  // Columns beyond the real ones hold zeros.

// Copies from a row that is `main` followed by `rotary`, and then zeros.
template <int main_columns, int rotary_columns>
DEVICE auto row_copier(const void* main, const u16* rotary, int first_column, bool exists) {
  return [=](u32 target, int column) {
    const int d = first_column + column;
    const u16* source =
        rotary_columns > 0 && d >= main_columns ? rotary + (d - main_columns) : static_cast<const u16*>(main) + d;
    copy_async(target, source,
               exists && ((main_columns + rotary_columns) % 16 == 0 || d < main_columns + rotary_columns));
  };
}

// Starts `width` columns of a tile of keys or values. It copies what it does not decode: the rotary part, and the zeros
// beyond the real columns.
template <class Cache, bool is_decoded, int rotary_columns, int first_column, int width, int rows>
DEVICE void load_slice(const Arguments& arguments, const WorkItem& item, SharedTile<rows> slice, int first_place) {
  constexpr int left = is_decoded ? Cache::columns - first_column : 0;
  constexpr int decoded = left < width ? left : width;
  if constexpr (decoded < width) {
    slice.template fill<width>([&](int place) {
      const int k_idx = key_at(arguments, item, first_place + place);
      const auto row_of = [&](const auto& cache) { return key_row(cache, arguments, item, k_idx); };
      const auto copy =
          row_copier<Cache::columns, rotary_columns>(row_of(Cache::rows(arguments)), row_of(k_pe_rows(arguments)),
                                                     first_column, key_exists(arguments, item.tile.sequence, k_idx));
      return [=](u32 target, int column) {
        if (decoded <= 0 || column >= decoded) copy(target, column);
      };
    });
  }
  if constexpr (decoded > 0)
    decode_tile<Cache, threads, first_column, decoded>(arguments, item, first_place, slice, [] {});
}

template <int rows>
DEVICE void load_query_tile(const Arguments& arguments, const WorkItem& item, SharedTile<rows> tile) {
  tile.template fill<depth>([&](int r) {
    return row_copier<head_dim, pe_dim>(item.row_in(q_rows(arguments), r), item.row_in(q_pe_rows(arguments), r), 0,
                                        item.is_active(r));
  });
  commit_copies();
}

// Once it has landed.
template <int rows>
DEVICE void prepare_query_tile(const Arguments& arguments, const WorkItem& item, SharedTile<rows> tile) {
  if constexpr (prepares_queries) {
    for (int r = warp_index(); r < item.rows(); r += threads / 32)
      prepare_query(arguments, item, r, SharedRow<rows>{tile, r});
    __syncthreads();
  }
}
