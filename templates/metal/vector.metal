// Attention for the few rows of decoding, which is bound by memory. The cache is read in place, once for all rows, with
// no barrier in the loop.
//
// Each SIMD-group takes 32 keys of a tile. Its lanes form teams: a team reads one key at a time, neighbouring lanes
// taking neighbouring quads, and sums the products by shuffles. Each key's sum stays in a lane of its own, so that the
// score, the mask and the exponential run once for each key.
// Needs: after_dropout, is_sparse, Row, team_lanes, tile_keys, value_dim.

#include "gpu/attention/epilogue.h"
#include "gpu/block.h"
#include "metal/operands.metal"
#include "metal/scores.metal"

constant constexpr int key_quads = ceil_div(depth, 4 * team_lanes);  // A lane's share.
constant constexpr int value_quads = ceil_div(value_dim, 4 * team_lanes);
static_assert(tile_keys == threads && 32 % team_lanes == 0, "a tile has one key for each thread");

// What a SIMD-group leaves of one row for the others.
struct JoinedRow {
  float4 weighted[value_quads * team_lanes];
  float row_max, sum;
};

INLINE float sum_over_team(float x) {
  if constexpr (team_lanes == 32) return warp_sum(x);
#pragma unroll
  for (ushort distance = 1; distance < team_lanes; distance *= 2) x += shuffle_xor(x, distance);
  return x;
}

INLINE float4 sum_over_teams(float4 x) {
#pragma unroll
  for (ushort distance = team_lanes; distance < 32; distance *= 2) x += shuffle_xor(x, distance);
  return x;
}

class VectorAttention {
 public:
  INLINE VectorAttention(constant Arguments& arguments, const thread WorkItem& item) thread
      : member_(lane_index() % team_lanes) {
#pragma unroll
    for (int r = 0; r < tile_rows; ++r) {
      rows_[r] = item.row(arguments, r);
      const Query query(arguments, item, r);
      for_each<key_quads>([&](int j) { queries_[r][j] = query.quad(arguments, item, column(j)); });
    }
  }

  INLINE void attend(constant Arguments& arguments, const thread WorkItem& item, int first_position, bool full) thread {
    const Key own = locate_key(arguments, item, first_position + lane_index());
    const u32 existing = ballot(own.exists());
    if (existing == 0) return;
    float weights[tile_rows] = {};
#pragma unroll 4
    for (int step = 0; step < team_lanes; ++step) {
      const Key key = key_of(own, existing, step);
      float4 products[tile_rows] = {};
#pragma unroll
      for (int j = 0; j < key_quads; ++j) {
        const float4 quad = key_quad(arguments, item, key, column(j));
        for_each<tile_rows>([&](int r) { products[r] = fma(quad, queries_[r][j], products[r]); });
      }
#pragma unroll
      for (int r = 0; r < tile_rows; ++r) {
        const float product = sum_over_team(products[r][0] + products[r][1] + (products[r][2] + products[r][3]));
        if (step == member_) weights[r] = product;
      }
    }

#pragma unroll
    for (int r = 0; r < tile_rows; ++r) {
      const float exponent = exponent_of(arguments, item, rows_[r], own.index, weights[r], full && own.exists());
      const float factor = states_[r].raise(warp_max(exponent));
      weights[r] = after_dropout(arguments, item.tile.sequence, rows_[r], own.index, states_[r].weigh(exponent));
      for_each<value_quads>([&](int j) { weighted_[r][j] *= factor; });
    }

#pragma unroll 4
    for (int step = 0; step < team_lanes; ++step) {
      const Key key = key_of(own, existing, step);
      float4 quads[value_quads];
      for_each<value_quads>([&](int j) { quads[j] = value_quad(arguments, item, key, column(j)); });
#pragma unroll
      for (int r = 0; r < tile_rows; ++r) {
        const float4 weight = shuffle(weights[r], teammate(step));
        for_each<value_quads>([&](int j) { weighted_[r][j] = fma(weight, quads[j], weighted_[r][j]); });
      }
    }
  }

  INLINE void carry() thread {
#pragma unroll
    for (int r = 0; r < tile_rows; ++r) {
      const float factor = total_states_[r].absorb(states_[r]);
#pragma unroll
      for (int j = 0; j < value_quads; ++j) {
        totals_[r][j] = totals_[r][j] * factor + weighted_[r][j];
        weighted_[r][j] = 0;
      }
    }
  }

  // Joins the SIMD-groups' totals one row at a time, which keeps threadgroup memory from limiting occupancy.
  INLINE void write(constant Arguments& arguments, const thread WorkItem& item,
                    threadgroup JoinedRow* joined) const thread {
#pragma unroll
    for (int r = 0; r < tile_rows; ++r) {
      if (r > 0) block_barrier();
#pragma unroll
      for (int j = 0; j < value_quads; ++j) {
        const float4 quad = sum_over_teams(totals_[r][j]);
        if (lane_index() < team_lanes) joined[warp_index()].weighted[column(j) / 4] = quad;
      }
      const float sum = warp_sum(total_states_[r].row_sum);
      if (lane_index() == 0) {
        joined[warp_index()].row_max = total_states_[r].row_max;
        joined[warp_index()].sum = sum;
      }
      block_barrier();
      if (warp_index() == r % warps) write_joined(arguments, item, r, joined);
    }
  }

 private:
  INLINE int column(int j) const thread { return 4 * (j * team_lanes + member_); }
  INLINE ushort teammate(int step) const thread { return lane_index() - member_ + step; }

  // An absent key weighs nothing, so any other may stand in for it. No branch then keeps the loads from overlapping.
  INLINE Key key_of(Key own, u32 existing, int step) const thread {
    const ushort owner = (existing >> teammate(step) & 1) != 0 ? teammate(step) : lowest_lane(existing);
    const int index = is_sparse ? shuffle(own.index, owner) : own.index - lane_index() + owner;
    return {index, shuffle(own.outer, owner), shuffle(own.token, owner)};
  }

  static INLINE void write_joined(constant Arguments& arguments, const thread WorkItem& item, int r,
                                  const threadgroup JoinedRow* joined) {
    float row_max = initial_row_max;
    for_each<warps>([&](int simd) { row_max = max(row_max, joined[simd].row_max); });
    float factors[warps];
    float sum = 0;
#pragma unroll
    for (int simd = 0; simd < warps; ++simd) {
      factors[simd] = rescale_factor(joined[simd].row_max, row_max);
      sum = fma(factors[simd], joined[simd].sum, sum);
    }
    write_row(arguments, item, r, row_max, sum, lane_index() == 0, [&](auto output) {
      for (int d = 4 * lane_index(); d < value_dim; d += 4 * warp_size) {
        float4 quad = 0;
        for_each<warps>([&](int simd) { quad += factors[simd] * joined[simd].weighted[d / 4]; });
        for (int i = 0; i < 4 && d + i < value_dim; ++i) output.store(d + i, quad[i]);
      }
    });
  }

  int member_;  // This lane's place in its team.
  Row rows_[tile_rows];
  Softmax states_[tile_rows], total_states_[tile_rows];
  float4 queries_[tile_rows][key_quads];
  float4 weighted_[tile_rows][value_quads] = {};  // Over the team's keys.
  float4 totals_[tile_rows][value_quads] = {};
};

INLINE void attend(constant Arguments& arguments, const thread WorkItem& item, threadgroup JoinedRow* joined) {
  VectorAttention attention(arguments, item);
  CarrySchedule schedule;
  KeyWalk walk(arguments, item);
  for (KeyTile tile; (tile = walk.next(arguments, item)).exists();) {
    if (schedule.is_due_before(tile.first())) attention.carry();
    attention.attend(arguments, item, tile.first() + 32 * warp_index(), tile.is_full());
  }
  attention.carry();
  attention.write(arguments, item, joined);
}

KERNEL(vector_attention) {
  threadgroup JoinedRow joined[warps];
  WorkItem item(arguments, block_index());
  if (item.is_idle()) return;
  do {
    attend(arguments, item, joined);
  } while (next_item(arguments, item));
}
