// From a tile's products S and dP to its weights P and the products' gradient dS, for any layout of registers.
//
// A matrix has a thread's `thread_rows` by `thread_columns` elements, and gives the `row_of` and `column_of` each. Its
// rows are the owned ones, from the warp's `first_row`.
// Needs: differentiates, grad_core, is_plain, kept, load_owned, mask, Owned, owns_keys, pair_terms, score, Sequence,
// uses_softmax, walked_tile.

#pragma once

#include "gpu/backward/packed.h"
#include "gpu/backward/scatter.h"
#include "gpu/backward/walk.h"

// Unlike `min`, it keeps a NaN.
INLINE float at_most_zero(float x) { return x > 0 ? 0 : x; }

template <class Pairs>
class OwnedRows {
 public:
  INLINE OwnedRows(CONSTANT Arguments& arguments, const THREAD Item& item, int first_row) THREAD
      : first_row_(first_row) {
    for_each<Pairs::thread_rows>([&](int i) {
      const int position = item.first + row_of(i);
      owned_[i] = load_owned(arguments, item.sequence, item.head, position);
      if (!owns_keys && item.has_active_rows())
        statistics_[i] = read(statistics_of(arguments, item, item.head) + position);
    });
  }

  // Call it before a tile's products, while there are registers for whatever the mask loads.
  INLINE void evaluate_mask(CONSTANT Arguments& arguments, const THREAD Item& item, Visit visit) THREAD {
    const THREAD Sequence& sequence = item.sequence;
    for_each<ceil_div(pairs, 32)>([&](int word) { visible_[word] = visit.tile.is_full() ? ~0u : 0; });
    if (visit.tile.is_full()) return;
    for_each<pairs>([&](int pair) {
      const int i = pair % Pairs::thread_rows;
      const int index = visit.tile.first() + Pairs::column_of(pair / Pairs::thread_rows);
      const int k_idx = owns_keys ? item.first + row_of(i) : index;
      const bool exists = (sequence.first_key <= k_idx) & (k_idx < sequence.kv_len);
      visible_[pair / 32] |= u32(exists & mask(arguments, sequence, owned_[i], visit.h, index)) << pair % 32;
    });
  }

  // In place, and for hidden pairs too: `hide` those afterwards. `walked` points to the `Statistics` of the walked
  // rows, if those are queries.
  template <class Pointer>
  INLINE void differentiate(CONSTANT Arguments& arguments, const THREAD Item& item, Visit visit, Pointer walked,
                            THREAD Pairs& scores, THREAD Pairs& grads, SHARED Strip& strip) const THREAD {
    const THREAD Sequence& sequence = item.sequence;
    for_each<Pairs::thread_columns, Pairs::thread_rows>([&](int j, int i) {
      const int index = visit.tile.first() + Pairs::column_of(j);
      const Statistics query = owns_keys ? read(walked + Pairs::column_of(j)) : statistics_[i];
      const float s = scores(i, j);
      const float logit = score(arguments, sequence, owned_[i], visit.h, index, is_plain ? 1 : s);
      const bool is_kept = kept(arguments, sequence, owned_[i], visit.h, index);
      // In plain attention, the offset alone leaves nothing of a row without a gradient.
      const bool counts = is_plain || (float_as_bits(query.offset) != infinity_bits &&
                                       (uses_softmax ? !(logit < hiding_score) : is_kept));
      // The score may round otherwise than it did on the way to `lse`.
      const float weight = is_plain       ? fast::exp2(fma(s, logit * log2_e, -query.offset))
                           : uses_softmax ? fast::exp2(at_most_zero(logit - query.offset) * log2_e)
                                          : logit - query.offset;
      scores(i, j) = counts && is_kept ? weight : 0;
      if constexpr (!differentiates) return;
      const float grad_weight = is_kept ? grads(i, j) : 0;
      const float grad = uses_softmax ? weight * (grad_weight - query.delta) : grad_weight - query.offset;
      grads(i, j) = counts ? grad_core(arguments, sequence, owned_[i], visit.h, index, s, grad) : 0;
      if constexpr (pair_terms > 0)
        put(strip, row_of(i), Pairs::column_of(j), counts && is_visible(i, j) ? grad : 0, s);
    });
  }

  INLINE bool is_visible(int i, int j) const THREAD {
    const int pair = j * Pairs::thread_rows + i;
    return (visible_[pair / 32] >> pair % 32 & 1) != 0;
  }

  INLINE void hide(Visit visit, THREAD Pairs& matrix) const THREAD {
    if (visit.tile.is_full()) return;
    for_each<Pairs::thread_rows, Pairs::thread_columns>(
        [&](int i, int j) { matrix(i, j) = is_visible(i, j) ? matrix(i, j) : 0; });
  }

 private:
  static CONSTEXPR int pairs = Pairs::thread_rows * Pairs::thread_columns;

  template <class Pointer>
  static INLINE Statistics read(Pointer from) {
    return {from->offset, from->delta};
  }

  INLINE int row_of(int i) const THREAD { return first_row_ + Pairs::row_of(i); }

  int first_row_;
  Owned owned_[Pairs::thread_rows];
  Statistics statistics_[Pairs::thread_rows] = {};
  u32 visible_[ceil_div(pairs, 32)];  // A bit for each pair.
};

// The whole team calls it after `differentiate`.
template <class Barrier>
INLINE void scatter_pairs(CONSTANT Arguments& arguments, const THREAD Item& item, Visit visit, SHARED Strip& strip,
                          Barrier barrier) {
  const int keys = min(item.sequence.kv_len - visit.tile.first(), int(walked_tile));
  scatter<0, pair_terms>(arguments, item, visit.tile.first(), keys, strip, barrier);
}
