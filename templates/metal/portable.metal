// Attention in plain f32 arithmetic. A tile has one key for each lane, and each SIMD-group keeps a few rows.

constant constexpr int simd_rows = ceil_div(tile_rows, simds);
constant constexpr int lane_elements = ceil_div(value_dim, 32);
static_assert(tile_keys == 32 && slice_width % 32 == 0, "lanes are keys in one product and columns in the other");

KERNEL(portable_attention) {
  threadgroup Quad slice[slice_quads];
  threadgroup float4 queries[simds][simd_rows][depth / 4];
  const WorkItem item(arguments, POSITION);
  if (item.is_idle()) return;
  const int first_row = item.simd * simd_rows;
  for (int i = 0; i < simd_rows; ++i) {
    const Query query(item, first_row + i);
    for (int quad = item.lane; quad < depth / 4; quad += 32) queries[item.simd][i][quad] = query.quad(item, 4 * quad);
  }

  Softmax states[simd_rows];
  float weighted[simd_rows][lane_elements] = {};
  Softmax total_states[simd_rows];
  float totals[simd_rows][lane_elements] = {};
  const auto carry = [&] {
    UNROLL for (int i = 0; i < simd_rows; ++i) {
      const float factor = total_states[i].absorb(states[i]);
      UNROLL for (int j = 0; j < lane_elements; ++j) {
        totals[i][j] = fma(totals[i][j], factor, weighted[i][j]);
        weighted[i][j] = 0;
      }
    }
  };
  CarrySchedule schedule;
  for (KeyWalk walk(item); walk.advance(item);) {
    if (schedule.is_due_before(walk.first_place())) carry();
    const Stager stager(item, slice, walk.first_place());
    float weights[simd_rows] = {};
    for (int first = 0; first < depth; first += slice_width) {
      stager.keys(item, first, depth);
      for (int column = 0; column < min(slice_width, depth - first); column += 4) {
        const float4 key = read_slice<4>(slice, item.lane, column);
        UNROLL for (int i = 0; i < simd_rows; ++i) weights[i] +=
            metal::dot(key, queries[item.simd][i][(first + column) / 4]);
      }
    }

    const bool visible = walk.is_full_and_mapped(item);
    const int k_idx = item.key_at(walk.first_place() + item.lane);
    UNROLL for (int i = 0; i < simd_rows; ++i) {
      const Row row = item.row(first_row + i);
      const float exponent = exponent_of(item, row, k_idx, weights[i], visible);
      const float factor = states[i].admit(simd_max(exponent));
      weights[i] = states[i].weigh(exponent);
      UNROLL for (int j = 0; j < lane_elements; ++j) weighted[i][j] *= factor;
    }

    UNROLL for (int first = 0; first < 32 * lane_elements; first += slice_width) {
      stager.values(item, first, 32 * lane_elements);
      for (int key = 0; key < tile_keys; ++key) {
        const threadgroup float* values = reinterpret_cast<const threadgroup float*>(slice) + key * slice_pitch;
        UNROLL for (int i = 0; i < simd_rows; ++i) {
          const float weight = simd_shuffle(weights[i], ushort(key));
          UNROLL for (int column = 0; column < slice_width; column += 32) {
            const int j = (first + column) / 32;
            if (j < lane_elements) weighted[i][j] = fma(weight, values[column + item.lane], weighted[i][j]);
          }
        }
      }
    }
  }

  carry();
  UNROLL for (int i = 0; i < simd_rows; ++i) {
    const RowOutput output(item, first_row + i, total_states[i].reference, simd_sum(total_states[i].sum),
                           item.lane == 0, item.share.parts > 1);
    UNROLL for (int j = 0; j < lane_elements; ++j) output.store(item, 32 * j + item.lane, totals[i][j]);
  }
}
