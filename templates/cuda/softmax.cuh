// From the products of queries and keys to weights, in the register layout that mma.sync and wgmma share.

// A warp's matrix of sums. A thread holds two rows of every sixteen, and two columns of every eight.
template <int rows, int columns>
struct WarpMatrix {
  static constexpr int thread_rows = rows / 8;
  static constexpr int thread_columns = columns / 4;

  static DEVICE int row_of(int i) { return 8 * i + lane_index() / 4; }
  static DEVICE int column_of(int j) { return j / 2 * 8 + lane_index() % 4 * 2 + j % 2; }
  DEVICE float& operator()(int i, int j) { return blocks[i / 2][j / 2][i % 2 * 2 + j % 2]; }

  template <class Body>
  DEVICE void each(Body body) {
    for_each<thread_columns, thread_rows>([&](int j, int i) { body(i, j, (*this)(i, j)); });
  }

  Accumulator blocks[rows / 16][columns / 8];
};

// The first product's result has just the layout of the second's left operand.
template <int rows, int keys>
struct Weights {
  DEVICE void assign(WarpMatrix<rows, keys>& scores) {
    for_each<rows / 16, keys / 4>([&](int m, int i) {
      const float* pair = scores.blocks[m][i / 2] + i % 2 * 2;
      blocks[m][i / 4].quarters[i % 4] = OperandFormat::encode_pair(pair[0], pair[1]);
    });
  }

  Fragment blocks[rows / 16][keys / 16];
};

// What brings a warp's earlier outputs to its new reference scores.
template <int rows>
struct Rescaling {
  template <int columns>
  DEVICE void apply(WarpMatrix<rows, columns>& outputs) const {
    if constexpr (!uses_softmax) return;
    bool moved = false;
    for_each<1, rows / 8>([&](int, int i) { moved |= factors[i] != 1; });
    if (__any_sync(all_lanes, moved)) outputs.each([&](int i, int, float& value) { value *= factors[i]; });
  }

  float factors[rows / 8];
};

// Which key each of a thread's columns stands for.
template <int keys>
class ColumnKeys {
 public:
  using Columns = WarpMatrix<16, keys>;
  static constexpr int words = ceil_div(keys, 32);

  DEVICE ColumnKeys(const Arguments& arguments, const WorkItem& item, int first_place) : first_place_(first_place) {
    for_each<1, words>(
        [&](int, int word) { own_[word] = key_at(arguments, item, first_place + 32 * word + lane_index()); });
    if constexpr (is_sparse) {
      for_each<1, keys / 4>(
          [&](int, int j) { listed_[j] = __shfl_sync(all_lanes, own_[j / 8], Columns::column_of(j) % 32); });
    }
  }

  DEVICE int operator[](int j) const { return is_sparse ? listed_[j] : first_place_ + Columns::column_of(j); }
  // Lane `i` has the key of the tile's column `32 * word + i`.
  DEVICE int of_lane(int word) const { return own_[word]; }

 private:
  int first_place_;
  int own_[words];
  int listed_[keys / 4];
};

// The running state of a warp's rows. A reference score lags its row's maximum by up to `reference_slack` doublings,
// which makes rescaling rare.
template <int rows, int keys>
class WarpSoftmax {
 public:
  using Scores = WarpMatrix<rows, keys>;
  static constexpr int thread_rows = Scores::thread_rows;

  DEVICE WarpSoftmax(const Arguments& arguments, const WorkItem& item, int first_row)
      : arguments_(arguments), item_(item), sequence_(item.tile.sequence) {
#pragma unroll
    for (int i = 0; i < thread_rows; ++i) {
      rows_[i] = item.row(arguments, first_row + Scores::row_of(i));
      references[i] = initial_reference;
    }
  }

  // Turns products into weights. Every key of a `whole` tile exists; any other must be `masked`.
  DEVICE Rescaling<rows> weigh(Scores& scores, int first_place, bool masked, bool whole) {
    const ColumnKeys<keys> k_idx(arguments_, item_, first_place);
    apply_score(scores, k_idx);
    if (masked) {
      apply_mask(scores, k_idx);
      if (!whole) hide_missing_keys(scores, k_idx);
    }
    return uses_softmax ? exponentiate(scores) : Rescaling<rows>{};
  }

  float references[thread_rows];
  float sums[thread_rows] = {};     // This thread's share.
  float query_scales[thread_rows];  // With `keys_stay_e4m3`.

 private:
  DEVICE void apply_score(Scores& scores, const ColumnKeys<keys>& k_idx) const {
    scores.each([&](int i, int j, float& value) {
      if constexpr (keys_stay_e4m3) value *= query_scales[i] * KeyCache::scale(arguments_, item_, k_idx[j], 0);
      value = logit_core(arguments_, sequence_, rows_[i], k_idx[j], value);
    });
  }

  DEVICE void apply_mask(Scores& scores, const ColumnKeys<keys>& k_idx) const {
    MaskKey own[ColumnKeys<keys>::words];
    for_each<1, ColumnKeys<keys>::words>(
        [&](int, int word) { own[word] = load_mask_key(arguments_, sequence_, k_idx.of_lane(word)); });
    for_each<1, Scores::thread_columns>([&](int, int j) {
      const MaskKey key = from_lane(arguments_, own[j / 8], Scores::column_of(j) % 32);
      for_each<1, thread_rows>([&](int, int i) {
        if (!mask(arguments_, sequence_, rows_[i], k_idx[j], key)) scores(i, j) = hidden_score();
      });
    });
  }

  DEVICE void hide_missing_keys(Scores& scores, const ColumnKeys<keys>& k_idx) const {
    u32 present[ColumnKeys<keys>::words];
    for_each<1, ColumnKeys<keys>::words>([&](int, int word) {
      const bool exists = key_exists(arguments_, sequence_, k_idx.of_lane(word));
      present[word] = __ballot_sync(all_lanes, exists) >> Scores::column_of(0);
    });
    scores.each([&](int, int j, float& value) {
      if ((present[j / 8] >> (j / 2 % 4 * 8 + j % 2) & 1) == 0) value = hidden_score();
    });
  }

  // What `apply_score` leaves out of scores in units of log2.
  DEVICE float deferred_scale() const { return logit_factor(arguments_) * log2_e; }

  // A fused multiply-add subtracts the rounded reference from a product that is not rounded. Where the reference is
  // huge, that difference alone would overflow a weight, so large scores are scaled first, and rounded alike. Returns
  // the scale that remains to be applied: one for all rows, since there are no registers for more.
  DEVICE float round_large_scores(Scores& scores) const {
    bool is_large = false;
    for (const float reference : references) is_large |= fabsf(reference) > 4096;
    if (!__any_sync(all_lanes, is_large)) return deferred_scale();
    scores.each([&](int, int, float& value) { value = __fmul_rn(value, deferred_scale()); });
    return 1;
  }

  DEVICE Rescaling<rows> exponentiate(Scores& scores) {
    float largest[thread_rows][2];  // Two chains for each row, to halve their latency.
    scores.each(
        [&](int i, int j, float value) { largest[i][j % 2] = j < 2 ? value : fmaxf(largest[i][j % 2], value); });
    Rescaling<rows> rescaling;
#pragma unroll
    for (int i = 0; i < thread_rows; ++i) {
      const float maximum = __fmul_rn(max_of_lanes(fmaxf(largest[i][0], largest[i][1]), 4), deferred_scale());
      const float reference = maximum - references[i] > reference_slack ? maximum : references[i];
      rescaling.factors[i] = correction(references[i], reference);
      references[i] = reference;
      sums[i] *= rescaling.factors[i];
    }
    const float scale = round_large_scores(scores);
    scores.each([&](int i, int, float& value) {
      value = fast_exp2(fmaf(value, scale, -references[i]));
      sums[i] += value;
    });
    return rescaling;
  }

  const Arguments& arguments_;
  const WorkItem& item_;
  const Sequence& sequence_;
  Row rows_[thread_rows];
};
