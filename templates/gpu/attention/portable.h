// Attention in plain f32 arithmetic, for any format, head size and strides. A tile has one key for each lane. Keys and
// values pass through shared memory in slices, dequantised once for all rows; each warp keeps a few rows in registers.
// Needs: after_dropout, carries_sums, head_dim, mask, pe_dim, Row, score, Sequence, shuffles_weights, slice_width,
// tile_keys, uses_softmax, value_dim.

#include "gpu/attention/elements.h"
#include "gpu/attention/epilogue.h"
#include "gpu/attention/queries.h"
#include "gpu/block.h"

CONSTEXPR int depth = head_dim + pe_dim;
CONSTEXPR int warp_rows = ceil_div(tile_rows, warps);
static_assert(tile_keys == warp_size && slice_width % warp_size == 0,
              "lanes are keys in one product and columns in the other");

struct Shared {
  float slice[tile_keys][slice_width + 1];  // Padded, so that a column spreads over all banks.
  float weights[shuffles_weights ? 1 : warps * warp_rows][tile_keys];
  float queries[warps * warp_rows][depth];
};

// Fills the slice with `element(k_idx, d)` for `d` from `first` and below `limit`, and with zeros for absent keys.
template <class Element>
INLINE void stage(SHARED Shared& shared, CONSTANT Arguments& arguments, const THREAD WorkItem& item, KeyTile tile,
                  int first, int limit, Element element) {
  block_barrier();
#pragma unroll 1
  for (int key = warp_index(); key < tile_keys; key += warps) {
    const int k_idx = key_at(arguments, item, tile.first() + key);
    const bool exists = key_exists(arguments, item.tile.sequence, k_idx);
#pragma unroll
    for (int column = lane_index(); column < slice_width; column += warp_size)
      shared.slice[key][column] = exists && first + column < limit ? element(k_idx, first + column) : 0;
  }
  block_barrier();
}

// The running state of a warp's rows.
struct WarpRows {
  OnlineSoftmax<0> softmax[warp_rows];
  float weighted[warp_rows][lane_elements] = {};
};

// The same over the keys before the latest `carried_keys`: see generator/kernel/long_sums.h.
class Totals {
 public:
  // Takes the running sums in. With `is_last` it leaves the whole sums in their place, and otherwise zeros.
  INLINE void carry(THREAD WarpRows& rows, bool is_last) THREAD {
    if (is_empty_ && is_last) return;
#pragma unroll
    for (int i = 0; i < warp_rows; ++i) {
      const float factor = is_empty_ ? 0 : rescale_factor(states_[i][0], rows.softmax[i].row_max);
      states_[i][0] = rows.softmax[i].row_max;
      const auto add = [&](THREAD float& running, volatile THREAD float& total) {
        running = is_empty_ ? running : fma(float(total), factor, running);
        total = running;
        if (!is_last) running = 0;
      };
      add(rows.softmax[i].row_sum, states_[i][1]);
      for_each<lane_elements>([&](int j) { add(rows.weighted[i][j], states_[i][2 + j]); });
    }
    is_empty_ = false;
  }

 private:
  bool is_empty_ = true;
  volatile float states_[warp_rows][2 + lane_elements];  // Seldom used, and so kept out of the registers.
};

INLINE void attend(CONSTANT Arguments& arguments, const THREAD WorkItem& item, SHARED Shared& shared) {
  const THREAD Sequence& sequence = item.tile.sequence;
  const int first_row = warp_index() * warp_rows;
#pragma unroll 1
  for (int r = first_row; r < first_row + warp_rows; ++r) load_query(arguments, item, r, shared.queries[r]);

  WarpRows rows;
  Totals totals;
  CarrySchedule schedule;
  for (KeyWalk walk(arguments, item);;) {
    const KeyTile tile = walk.next(arguments, item);
    if (tile.exists() ? schedule.is_due_before(tile.first()) : bool(carries_sums)) totals.carry(rows, !tile.exists());
    if (!tile.exists()) break;

    float weights[warp_rows] = {};
#pragma unroll 1
    for (int first = 0; first < depth; first += slice_width) {
      stage(shared, arguments, item, tile, first, depth, [&](int k_idx, int d) {
        return pe_dim > 0 && d >= head_dim ? rotary_element(arguments, item, k_idx, d - head_dim)
                                           : key_element(arguments, item, k_idx, d);
      });
#pragma unroll 8
      for (int column = 0; column < min(slice_width, depth - first); ++column) {
        const float key = shared.slice[lane_index()][column];
        for_each<warp_rows>(
            [&](int i) { weights[i] = fma(key, shared.queries[first_row + i][first + column], weights[i]); });
      }
    }

    const int k_idx = key_at(arguments, item, tile.first() + lane_index());
    const bool exists = key_exists(arguments, sequence, k_idx);
#pragma unroll
    for (int i = 0; i < warp_rows; ++i) {
      const Row row = item.row(arguments, first_row + i);
      const bool visible = exists && (tile.is_full() || mask(arguments, sequence, row, k_idx));
      weights[i] = visible ? score(arguments, sequence, row, k_idx, weights[i]) : hidden_score();
      if constexpr (uses_softmax) {
        const float exponent = to_exponent(weights[i]);
        const float factor = rows.softmax[i].raise(warp_max(exponent));
        weights[i] = rows.softmax[i].weigh(exponent);
        for_each<lane_elements>([&](int j) { rows.weighted[i][j] *= factor; });
      }
      weights[i] = after_dropout(arguments, sequence, row, k_idx, weights[i]);
      if constexpr (!shuffles_weights) shared.weights[first_row + i][lane_index()] = weights[i];
    }

#pragma unroll
    for (int first = 0; first < value_dim; first += slice_width) {
      stage(shared, arguments, item, tile, first, value_dim,
            [&](int key, int d) { return value_element(arguments, item, key, d); });
#pragma unroll 4
      for (int key = 0; key < tile_keys; ++key) {
#pragma unroll
        for (int i = 0; i < warp_rows; ++i) {
          const float weight = shuffles_weights ? shuffle(weights[i], key) : float(shared.weights[first_row + i][key]);
#pragma unroll
          for (int column = 0; column < slice_width && first + column < value_dim; column += warp_size) {
            THREAD float& sum = rows.weighted[i][(first + column) / warp_size];
            sum = fma(weight, shared.slice[key][column + lane_index()], sum);
          }
        }
      }
    }
  }

#pragma unroll
  for (int i = 0; i < warp_rows; ++i) {
    write_row(arguments, item, first_row + i, rows.softmax[i].row_max, warp_sum(rows.softmax[i].row_sum),
              lane_index() == 0, [&](auto output) { store_lanes(output, rows.weighted[i]); });
  }
}

KERNEL(ENTRY_POINT) {
  DYNAMIC_SHARED(Shared, shared);
  pdl_wait();
  pdl_launch_dependents();
  WorkItem item(arguments, block_index());
  if (item.is_idle()) return;
  do {
    attend(arguments, item, shared);
  } while (next_item(arguments, item));
}
