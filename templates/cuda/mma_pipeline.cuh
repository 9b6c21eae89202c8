// The copies of the mma family. A key tile is consumed as a few slices of K's columns and then of V's. They pass
// through a ring of `stages` slots, so that `stages - 1` slices are in flight while one is multiplied.

constexpr int depth = ceil_div(head_dim + pe_dim, 16) * 16;  // Columns beyond the real ones hold zeros.
constexpr int value_columns = ceil_div(value_dim, 16) * 16;
constexpr int key_slices = ceil_div(depth, key_slice);
constexpr int value_slices = value_is_key ? 0 : ceil_div(value_columns, value_slice);
constexpr int tile_slices = key_slices + value_slices;
static_assert(!value_is_key || key_slices == 1, "V is read from the slot that holds K");
static_assert(key_slice % 64 == 0 && value_slice % 64 == 0 && stages >= 2);

using QueryTile = SharedTile<block_rows>;
using Slice = SharedTile<tile_keys>;
constexpr int query_bytes = ceil_div(depth, 64) * QueryTile::slab_bytes;
constexpr int slot_bytes = (value_is_key || key_slice > value_slice ? key_slice : value_slice) / 64 * Slice::slab_bytes;
static_assert(query_bytes + stages * slot_bytes <= shared_bytes);

template <int value>
struct Constant {
  __host__ __device__ constexpr operator int() const { return value; }
};

// A loop whose index is a constant expression in its body.
template <int end, int index = 0, class Body>
DEVICE void unrolled(Body body) {
  if constexpr (index < end) {
    body(Constant<index>());
    unrolled<end, index + 1>(body);
  }
}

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

class Pipeline {
 public:
  // Starts the queries and the first slices.
  DEVICE Pipeline(const Arguments& arguments, const WorkItem& item, u32 shared)
      : arguments_(arguments), item_(item), shared_(shared), walk_(arguments, item) {
    queries().fill<depth>([&](int r) {
      return row_copier<head_dim, pe_dim>(item.row_in(q_rows(arguments), r), item.row_in(q_pe_rows(arguments), r), 0,
                                          item.is_active(r));
    });
    commit_copies();
#pragma unroll 1
    for (int i = 0; i < lookahead; ++i) advance();
    unrolled<stages - 1>([&](auto position) { start<position>(position); });
    await_copies<stages - 1>();
    if constexpr (prepares_queries) {
      for (int r = warp_index(); r < item.rows(); r += threads / 32)
        prepare_query(arguments, item, r, SharedRow<block_rows>{queries(), r});
      __syncthreads();
    }
  }

  DEVICE QueryTile queries() const { return {shared_}; }
  DEVICE KeyTile tile() const { return tiles_[0]; }

  // Waits for slice `index` of the current tile, and reuses the slot of the slice before it.
  template <int index>
  DEVICE Slice take() {
    await_copies<stages - 2>();
    const int current = slot_;
    start<index + stages - 1>(current == 0 ? stages - 1 : current - 1);
    slot_ = current == stages - 1 ? 0 : current + 1;
    return slice_in(current);
  }

  DEVICE void advance() {
#pragma unroll
    for (int i = 1; i < lookahead; ++i) tiles_[i - 1] = tiles_[i];
    tiles_[lookahead - 1] = walk_.next(arguments_, item_);
  }

 private:
  static constexpr int lookahead = 1 + (tile_slices + stages - 2) / tile_slices;

  DEVICE Slice slice_in(int slot) const { return {shared_ + query_bytes + slot * slot_bytes}; }

  // Copies what it does not decode: the rotary part, and the zeros beyond the real columns.
  template <class Cache, bool is_decoded, int rotary_columns, int first_column, int width>
  DEVICE void load(Slice slice, int first_place) const {
    constexpr int left = is_decoded ? Cache::columns - first_column : 0;
    constexpr int decoded = left < width ? left : width;
    if constexpr (decoded < width) {
      slice.fill<width>([&](int place) {
        const int k_idx = key_at(arguments_, item_, first_place + place);
        const auto row_of = [&](const auto& cache) { return key_row(cache, arguments_, item_, k_idx); };
        const auto copy = row_copier<Cache::columns, rotary_columns>(
            row_of(Cache::rows(arguments_)), row_of(k_pe_rows(arguments_)), first_column,
            key_exists(arguments_, item_.tile.sequence, k_idx));
        return [=](u32 target, int column) {
          if (decoded <= 0 || column >= decoded) copy(target, column);
        };
      });
    }
    if constexpr (decoded > 0)
      decode_tile<Cache, threads, first_column, decoded>(arguments_, item_, first_place, slice, [] {});
  }

  // Starts the slice that is `position` after the first of the current tile. An empty group keeps the count in step.
  template <int position>
  DEVICE void start(int slot) const {
    constexpr int index = position % tile_slices;
    constexpr bool is_key = index < key_slices;
    constexpr int first = is_key ? index * key_slice : (index - key_slices) * value_slice;
    constexpr int left = (is_key ? depth : value_columns) - first;
    constexpr int most = is_key ? key_slice : value_slice;
    constexpr int width = left < most ? left : most;
    const KeyTile tile = tiles_[position / tile_slices];
    if (tile.exists()) {
      if constexpr (is_key) {
        load<KeyCache, decodes_keys, pe_dim, first, width>(slice_in(slot), tile.first_key());
      } else {
        load<ValueCache, decodes_values, 0, first, width>(slice_in(slot), tile.first_key());
      }
    }
    commit_copies();
  }

  const Arguments& arguments_;
  const WorkItem& item_;
  u32 shared_;
  KeyWalk walk_;
  KeyTile tiles_[lookahead] = {};
  int slot_ = 0;
};
