// Attention in plain f32 arithmetic, for any format, head size and strides. A tile has one key for each lane. Keys and
// values pass through shared memory in slices, decoded once for all rows; each warp keeps a few rows in registers.

constexpr int warp_rows = ceil_div(tile_rows, threads / 32);
constexpr int padded_rows = warp_rows * (threads / 32);
constexpr int lane_elements = ceil_div(value_dim, 32);
static_assert(tile_keys == 32 && slice_width % 32 == 0);

struct Shared {
  float slice[tile_keys][slice_width + 1];  // Padded, so that a column spreads over all banks.
  float weights[padded_rows][tile_keys];
  float queries[padded_rows][depth];
};
static_assert(sizeof(Shared) == shared_bytes);

// Fills the slice with `element(k_idx, d)` for `d` from `first` and below `limit`, and with zeros for absent keys.
template <class Element>
DEVICE void stage(Shared& shared, const Arguments& arguments, const WorkItem& item, KeyTile tile, int first, int limit,
                  Element element) {
  __syncthreads();
#pragma unroll 1
  for (int key = warp_index(); key < tile_keys; key += threads / 32) {
    const int k_idx = key_at(arguments, item, tile.first_key() + key);
    const bool exists = key_exists(arguments, item.tile.sequence, k_idx);
#pragma unroll
    for (int column = lane_index(); column < slice_width; column += 32) {
      shared.slice[key][column] = exists && first + column < limit ? element(k_idx, first + column) : 0;
    }
  }
  __syncthreads();
}

// A warp's rows, over the keys before the latest `carried_keys`: see generator/kernel/long_sums.h.
class Totals {
 public:
  // Takes the running sums in. With `is_last` it leaves the whole sums in their place, and otherwise zeros.
  DEVICE void carry(const float (&references)[warp_rows], float (&sums)[warp_rows],
                    float (&weighted)[warp_rows][lane_elements], bool is_last) {
    if (is_empty_ && is_last) return;
#pragma unroll
    for (int i = 0; i < warp_rows; ++i) {
      const float factor = correction(states_[i][0], references[i]);
      states_[i][0] = references[i];
      const auto add = [&](float& running, volatile float& total) {
        running = is_empty_ ? running : fmaf(total, factor, running);
        total = running;
        if (!is_last) running = 0;
      };
      add(sums[i], states_[i][1]);
      for_each<1, lane_elements>([&](int, int j) { add(weighted[i][j], states_[i][2 + j]); });
    }
    is_empty_ = false;
  }

 private:
  bool is_empty_ = true;
  volatile float states_[warp_rows][2 + lane_elements];  // Seldom used, and so kept out of the registers.
};

extern "C" __global__ void __launch_bounds__(threads) portable(const __grid_constant__ Arguments arguments) {
  extern __shared__ float shared_memory[];
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory);
  await_earlier_step();
  admit_later_step();
  const WorkItem item(arguments, block_index());
  if (item.is_idle()) return;
  const Sequence& sequence = item.tile.sequence;
  const int first_row = warp_index() * warp_rows;
  const auto k = k_rows(arguments);
  const auto k_pe = k_pe_rows(arguments);
  const auto v = v_rows(arguments);
  const auto key_element = [&](int k_idx, int d) {
    if (pe_dim > 0 && d >= head_dim) return k_pe.load(key_row(k_pe, arguments, item, k_idx), d - head_dim);
    return k.load(key_row(k, arguments, item, k_idx), d) * k_scale(arguments, sequence, item.first_head, k_idx, d);
  };
  const auto value_element = [&](int k_idx, int d) {
    return v.load(key_row(v, arguments, item, k_idx), d) * v_scale(arguments, sequence, item.first_head, k_idx, d);
  };

#pragma unroll 1
  for (int r = first_row; r < first_row + warp_rows; ++r) load_query(arguments, item, r, shared.queries[r]);
  float references[warp_rows];
  float sums[warp_rows] = {};  // This lane's share.
  float weighted[warp_rows][lane_elements] = {};
  for (float& reference : references) reference = initial_reference;

  KeyWalk walk(arguments, item);
  Totals totals;
  for (int stretch = -1;;) {
    const KeyTile tile = walk.next(arguments, item);
    const int earlier_stretch = stretch;
    stretch = tile.exists() ? tile.first_key() / carried_keys : int_max;
    if (carries_sums && earlier_stretch >= 0 && stretch > earlier_stretch)
      totals.carry(references, sums, weighted, !tile.exists());
    if (!tile.exists()) break;

    float logits[warp_rows] = {};
#pragma unroll 1
    for (int first = 0; first < depth; first += slice_width) {
      stage(shared, arguments, item, tile, first, depth, key_element);
#pragma unroll 8
      for (int column = 0; column < min(slice_width, depth - first); ++column) {
        const float key = shared.slice[lane_index()][column];
#pragma unroll
        for (int i = 0; i < warp_rows; ++i) logits[i] += key * shared.queries[first_row + i][first + column];
      }
    }

    const int k_idx = key_at(arguments, item, tile.first_key() + lane_index());
    const bool exists = key_exists(arguments, sequence, k_idx);
#pragma unroll
    for (int i = 0; i < warp_rows; ++i) {
      const Row row = item.row(arguments, first_row + i);
      const bool visible = exists && (tile.is_full() || mask(arguments, sequence, row, k_idx));
      float weight = visible ? score(arguments, sequence, row, k_idx, logits[i]) : hidden_score();
      if constexpr (uses_softmax) {
        const float exponent = __fmul_rn(weight, log2_e);
        const float reference = fmaxf(references[i], max_of_lanes(exponent, 32));
        const float factor = correction(references[i], reference);
        weight = fast_exp2(exponent - reference);
        references[i] = reference;
        sums[i] = sums[i] * factor + weight;
        for (float& value : weighted[i]) value *= factor;
      }
      shared.weights[first_row + i][lane_index()] = weight;
    }

#pragma unroll
    for (int first = 0; first < value_dim; first += slice_width) {
      stage(shared, arguments, item, tile, first, value_dim, value_element);
#pragma unroll 4
      for (int key = 0; key < tile_keys; ++key) {
#pragma unroll
        for (int column = 0; column < slice_width && first + column < value_dim; column += 32) {
          const float value = shared.slice[key][column + lane_index()];
#pragma unroll
          for (int i = 0; i < warp_rows; ++i)
            weighted[i][(first + column) / 32] += shared.weights[first_row + i][key] * value;
        }
      }
    }
  }

#pragma unroll
  for (int i = 0; i < warp_rows; ++i) {
    write_row(arguments, item, first_row + i, references[i], sum_of_lanes(sums[i], 32), lane_index() == 0,
              [&](const auto& output) {
#pragma unroll
                for (int j = 0; j < lane_elements; ++j) {
                  if (32 * j + lane_index() < value_dim) output.store(32 * j + lane_index(), weighted[i][j]);
                }
              });
  }
}
