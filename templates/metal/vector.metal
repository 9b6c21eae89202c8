// Attention for the few rows of decoding, which is bound by memory. The cache is read in place, once for all rows, with
// no barrier in the loop.
//
// Each SIMD-group takes 32 keys of a tile. Its lanes form teams: a team reads one key at a time, neighbouring lanes
// taking neighbouring quads, and sums the products by shuffles. Each key's sum stays in a lane of its own, so that the
// score, the mask and the exponential run once for each key.

constant constexpr int key_quads = ceil_div(depth, 4 * team_lanes);  // A lane's share.
constant constexpr int value_quads = ceil_div(value_dim, 4 * team_lanes);
static_assert(tile_keys == threads && 32 % team_lanes == 0, "a tile has one key for each thread");

// What a SIMD-group leaves of one row for the others.
struct JoinedRow {
  float4 weighted[value_quads * team_lanes];
  float reference, sum;
};

INLINED float sum_over_team(float x) {
  if constexpr (team_lanes == 32) return simd_sum(x);
  UNROLL for (ushort distance = 1; distance < team_lanes; distance *= 2) x += simd_shuffle_xor(x, distance);
  return x;
}

INLINED float4 sum_over_teams(float4 x) {
  UNROLL for (ushort distance = team_lanes; distance < 32; distance *= 2) x += simd_shuffle_xor(x, distance);
  return x;
}

class VectorAttention {
 public:
  INLINED explicit VectorAttention(const thread WorkItem& item) thread : member_(item.lane % team_lanes) {
    UNROLL for (int r = 0; r < tile_rows; ++r) {
      rows_[r] = item.row(r);
      const Query query(item, r);
      UNROLL for (int j = 0; j < key_quads; ++j) queries_[r][j] = query.quad(item, column(j));
    }
  }

  INLINED void attend(const thread WorkItem& item, int first_place, bool full) thread {
    const Key own = locate_key(item, first_place + item.lane);
    const u32 existing = ballot(own.exists());
    if (existing == 0) return;
    float weights[tile_rows] = {};
    UNROLL_BY_4 for (int turn = 0; turn < team_lanes; ++turn) {
      const Key key = key_of(item, own, existing, turn);
      float4 products[tile_rows] = {};
      UNROLL for (int j = 0; j < key_quads; ++j) {
        const float4 quad = key_quad(item, key, column(j));
        UNROLL for (int r = 0; r < tile_rows; ++r) products[r] = fma(quad, queries_[r][j], products[r]);
      }
      UNROLL for (int r = 0; r < tile_rows; ++r) {
        const float product = sum_over_team(products[r][0] + products[r][1] + (products[r][2] + products[r][3]));
        if (turn == member_) weights[r] = product;
      }
    }

    UNROLL for (int r = 0; r < tile_rows; ++r) {
      const float exponent = exponent_of(item, rows_[r], own.index, weights[r], full && own.exists());
      const float factor = states_[r].admit(simd_max(exponent));
      weights[r] = states_[r].weigh(exponent);
      UNROLL for (int j = 0; j < value_quads; ++j) weighted_[r][j] *= factor;
    }

    UNROLL_BY_4 for (int turn = 0; turn < team_lanes; ++turn) {
      const Key key = key_of(item, own, existing, turn);
      float4 quads[value_quads];
      UNROLL for (int j = 0; j < value_quads; ++j) quads[j] = value_quad(item, key, column(j));
      UNROLL for (int r = 0; r < tile_rows; ++r) {
        const float4 weight = simd_shuffle(weights[r], teammate(item, turn));
        UNROLL for (int j = 0; j < value_quads; ++j) weighted_[r][j] = fma(weight, quads[j], weighted_[r][j]);
      }
    }
  }

  INLINED void carry() thread {
    UNROLL for (int r = 0; r < tile_rows; ++r) {
      const float factor = total_states_[r].absorb(states_[r]);
      UNROLL for (int j = 0; j < value_quads; ++j) {
        totals_[r][j] = totals_[r][j] * factor + weighted_[r][j];
        weighted_[r][j] = 0;
      }
    }
  }

  // Joins the SIMD-groups' totals one row at a time, which keeps threadgroup memory from limiting occupancy.
  INLINED void write(const thread WorkItem& item, threadgroup JoinedRow* joined) const thread {
    UNROLL for (int r = 0; r < tile_rows; ++r) {
      if (r > 0) threadgroup_barrier(mem_flags::mem_threadgroup);
      UNROLL for (int j = 0; j < value_quads; ++j) {
        const float4 quad = sum_over_teams(totals_[r][j]);
        if (item.lane < team_lanes) joined[item.simd].weighted[column(j) / 4] = quad;
      }
      const float sum = simd_sum(total_states_[r].sum);
      if (item.lane == 0) {
        joined[item.simd].reference = total_states_[r].reference;
        joined[item.simd].sum = sum;
      }
      threadgroup_barrier(mem_flags::mem_threadgroup);
      if (item.simd == r % simds) write_row(item, r, joined);
    }
  }

 private:
  INLINED int column(int j) const thread { return 4 * (j * team_lanes + member_); }
  INLINED ushort teammate(const thread WorkItem& item, int turn) const thread { return item.lane - member_ + turn; }

  // An absent key weighs nothing, so any other may stand in for it. No branch then keeps the loads from overlapping.
  INLINED Key key_of(const thread WorkItem& item, Key own, u32 existing, int turn) const thread {
    const ushort owner = (existing >> teammate(item, turn) & 1) != 0 ? teammate(item, turn) : metal::ctz(existing);
    const int index = is_sparse ? simd_shuffle(own.index, owner) : own.index - item.lane + owner;
    return {index, simd_shuffle(own.outer, owner), simd_shuffle(own.token, owner)};
  }

  static INLINED void write_row(const thread WorkItem& item, int r, const threadgroup JoinedRow* joined) {
    float reference = initial_reference;
    UNROLL for (int simd = 0; simd < simds; ++simd) reference = max(reference, joined[simd].reference);
    float factors[simds];
    float sum = 0;
    UNROLL for (int simd = 0; simd < simds; ++simd) {
      factors[simd] = correction(joined[simd].reference, reference);
      sum = fma(factors[simd], joined[simd].sum, sum);
    }
    const RowOutput output(item, r, reference, sum, item.lane == 0, item.share.parts > 1);
    for (int d = 4 * item.lane; d < value_dim; d += 4 * 32) {
      float4 quad = 0;
      UNROLL for (int simd = 0; simd < simds; ++simd) quad += factors[simd] * joined[simd].weighted[d / 4];
      UNROLL for (int i = 0; i < 4; ++i) output.store(item, d + i, quad[i]);
    }
  }

  int member_;  // This lane's place in its team.
  Row rows_[tile_rows];
  Softmax states_[tile_rows], total_states_[tile_rows];
  float4 queries_[tile_rows][key_quads];
  float4 weighted_[tile_rows][value_quads] = {};  // Over the team's keys.
  float4 totals_[tile_rows][value_quads] = {};
};

KERNEL(vector_attention) {
  threadgroup JoinedRow joined[simds];
  const WorkItem item(arguments, POSITION);
  if (item.is_idle()) return;
  VectorAttention attention(item);
  CarrySchedule schedule;
  for (KeyWalk walk(item); walk.advance(item);) {
    if (schedule.is_due_before(walk.first_place())) attention.carry();
    attention.attend(item, walk.first_place() + 32 * item.simd, walk.is_full());
  }
  attention.carry();
  attention.write(item, joined);
}
