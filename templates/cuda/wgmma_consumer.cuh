// The two products of a consumer warpgroup, which has 64 rows and `group_columns` columns of the output.

using Softmax = WarpSoftmax<16, tile_keys>;
using Scores = Softmax::Scores;
using Outputs = WarpMatrix<16, group_columns>;
using TileWeights = Weights<16, tile_keys>;

constexpr int head_steps = ceil_div(head_dim, 16);
constexpr int depth_steps = head_steps + ceil_div(pe_dim, 16);

// The first of this warp's 16 rows within its warpgroup's.
DEVICE int warp_row() { return warp_index() % 4 * 16; }

// Follows the rings of keys and values, which are one ring where V is K.
class TileStream {
 public:
  DEVICE explicit TileStream(const Arguments& arguments) : arguments_(arguments) {}

  DEVICE TileNote await_keys() {
    keys_.await();
    const TileNote note = read_note(channels.loaded[keys_.slot()]);
    if (value_is_key || !caches_have_maps || !has_maps(arguments_)) fence_if_gathered(note);
    return note;
  }
  DEVICE KeyValueTile keys() const { return slots_.keys(keys_.slot()); }
  DEVICE void release_keys() { value_is_key ? keys_.advance() : keys_.release(); }

  DEVICE KeyValueTile await_values(TileNote note) {
    if constexpr (!value_is_key) {
      values_.await();
      fence_if_gathered(note);
    }
    return slots_.values(values_.slot());
  }
  DEVICE void release_values() { values_.release(); }

  DEVICE void release_empty_slot() {
    release_keys();
    if constexpr (value_is_key) release_values();
  }

 private:
  DEVICE void fence_if_gathered(TileNote note) const {
    if (!caches_have_maps || !has_maps(arguments_) || !note.is(TileNote::whole)) fence_async_proxy();
  }

  const Arguments& arguments_;
  Slots slots_;
  Cursor<stages> keys_{channels.keys};
  Cursor<stages> values_{value_is_key ? channels.keys : channels.values};
};

// A warpgroup's queries, for as long as one item needs them.
class Queries {
 public:
  DEVICE Queries(const Arguments& arguments, Cursor<query_stages>& ring, int first_row)
      : ring_(ring), tile_{Slots().queries(ring.slot()).base + first_row * QueryTile::row_bytes} {
    ring.await();
    if constexpr (queries_in_registers) {
#pragma unroll
      for (int step = 0; step < depth_steps; ++step) held_[step] = tile_.as_left(warp_row(), column_of(step));
      __syncwarp();
      ring.release();
    } else if (!has_maps(arguments)) {
      fence_async_proxy();
    }
  }

  DEVICE void start_product(KeyValueTile keys, Scores& scores) {
    const Descriptor left(tile_);
    const Descriptor right(keys);
    if constexpr (queries_in_registers) pin(held_);
    begin_products();
#pragma unroll
    for (int step = 0; step < depth_steps; ++step) {
      const u64 key_columns = right.at(KeyValueTile::offset_of(column_of(step)));
      if constexpr (queries_in_registers) {
        multiply_async<false>(scores.blocks[0], held_[step], key_columns, step > 0);
      } else {
        multiply_async<false>(scores.blocks[0], left.at(QueryTile::offset_of(column_of(step))), key_columns, step > 0);
      }
    }
    commit_products();
  }

  // Call once the product with this tile is done.
  DEVICE void release_after(TileNote note) {
    if (!queries_in_registers && note.is(TileNote::last)) ring_.release();
  }

 private:
  static DEVICE int column_of(int step) {
    return step < head_steps ? 16 * step : head_slabs * slab_columns + 16 * (step - head_steps);
  }

  Cursor<query_stages>& ring_;
  QueryTile tile_;
  Fragment held_[queries_in_registers ? depth_steps : 1];
};

DEVICE void start_value_product(TileWeights& weights, KeyValueTile values, Outputs& outputs) {
  const Descriptor right(values);
  pin(outputs.blocks[0]);
  pin(weights.blocks[0]);
  begin_products();
#pragma unroll
  for (int step = 0; step < tile_keys / 16; ++step)
    multiply_async<true>(outputs.blocks[0], weights.blocks[0][step], right.at(16 * step * values.row_bytes), true);
  commit_products();
}

template <int pending, class Matrix>
DEVICE void await_product(Matrix& result) {
  await_products<pending>();
  pin(result.blocks[0]);
}

DEVICE Rescaling<16> weigh(Softmax& softmax, Scores& scores, TileNote note) {
  return softmax.weigh(scores, note.first_key(), note.is(TileNote::full), note.is(TileNote::whole));
}

// The final state of a thread's two rows.
struct RowTotals {
  float references[2], sums[2];
};

DEVICE RowTotals totals_of(const Softmax& softmax) {
  return {{softmax.references[0], softmax.references[1]},
          {sum_of_lanes(softmax.sums[0], 4), sum_of_lanes(softmax.sums[1], 4)}};
}

// Writes a warp's rows straight from its registers.
DEVICE void write_outputs(const Arguments& arguments, const WorkItem& item, int first_row, int first_column,
                          const RowTotals& totals, Outputs& outputs) {
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const bool leader = lane_index() % 4 == 0 && first_column == 0;
    write_row(arguments, item, first_row + Outputs::row_of(i), totals.references[i], totals.sums[i], leader,
              [&](const auto& target) {
#pragma unroll
                for (int j = 0; j < Outputs::thread_columns; j += 2) {
                  if (first_column + 4 * j < value_dim)
                    target.store_pair(first_column + Outputs::column_of(j), outputs(i, j), outputs(i, j + 1));
                }
              });
  }
}
