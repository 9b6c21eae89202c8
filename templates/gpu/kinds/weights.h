// `kind = weights`: passes over a row's keys find what normalises them, and a last one writes the weights. A block
// takes a strand of token tiles: see generator/kernel/weight_strands.h.
// Needs: after_dropout, chunk_rows, has_key_totals, has_sink, has_weights, mask, out_scale, output_keys, Row, Sequence,
// sink, strands, sums_memory, tile_heads, uses_softmax, uses_sparsemax, weights_rows.

#include "gpu/attention/key_scores.h"
#include "gpu/attention/online_softmax.h"
#include "gpu/attention/sparsemax_search.h"

static_assert(chunk_rows == tile_rows, "a thread scores all rows at once");

struct Reductions {
  float floats[warps];
  int ints[warps];
};

// What this thread knows of a row.
class RowWeights {
 public:
  // Takes a visible key. Returns its weight, which means something only once the passes are done.
  INLINE float visit(Pass pass, float logit) THREAD {
    if constexpr (uses_sparsemax) return search_.visit(pass, logit) * factor_;
    if constexpr (!uses_softmax) return logit;
    if (pass != Pass::done) softmax_.raise(to_exponent(logit));
    return softmax_.weigh(to_exponent(logit)) * factor_;
  }

  // Joins the threads' findings. Returns whether the pass must be repeated.
  INLINE bool end(Pass pass, float sink_logit, SHARED Reductions& shared) THREAD {
    if constexpr (uses_sparsemax) {
      if (pass != Pass::values) return search_.join(pass, shared.floats, shared.ints);
      normalise_by(block_sum(search_.sum, shared.floats));
      return false;
    }
    const float sink_exponent = has_sink ? to_exponent(sink_logit) : initial_row_max;
    softmax_.raise(max(block_max(softmax_.row_max, shared.floats), sink_exponent));
    const float of_sink = has_sink ? rescale_factor(sink_exponent, softmax_.row_max) : 0;
    normalise_by(block_sum(softmax_.row_sum, shared.floats) + of_sink);
    return false;
  }

 private:
  INLINE void normalise_by(float sum) THREAD { factor_ = has_weight(sum) ? 1 / sum : 0; }

  RowSearch search_;
  OnlineSoftmax<0> softmax_;
  float factor_ = 1;
};

INLINE void clear_weights(CONSTANT Arguments& arguments, const THREAD WorkItem& item) {
  const auto weights = weights_rows(arguments);
  for (int r = 0; r < item.rows(); ++r) {
    for (i64 key = thread_index(); key < output_keys(arguments); key += threads)
      weights.store(item.row_in(weights, r), int(key), 0);
  }
}

INLINE void write_weights(CONSTANT Arguments& arguments, const THREAD WorkItem& item, int k_idx,
                          const THREAD float* of_rows, GLOBAL float* sums) {
  const auto weights = weights_rows(arguments);
  float of_heads[tile_heads] = {};
  for_each<tile_rows>([&](int r) {
    if (!item.is_active(r)) return;
    const Row row = item.row(arguments, r);
    const float weight = after_dropout(arguments, item.tile.sequence, row, k_idx, of_rows[r]) *
                         out_scale(arguments, item.tile.sequence, row, 0);
    if (has_weights) weights.store(item.row_in(weights, r), k_idx, weight);
    of_heads[r % tile_heads] += weight;
  });
  if (has_key_totals) for_each<tile_heads>([&](int i) { sums[i * output_keys(arguments) + k_idx] += of_heads[i]; });
}

INLINE void weigh_tile(CONSTANT Arguments& arguments, const THREAD WorkItem& item, const SHARED Queries& queries,
                       SHARED Reductions& reductions, GLOBAL float* sums) {
  const THREAD Sequence& sequence = item.tile.sequence;
  RowWeights rows[tile_rows];
#pragma unroll 1
  for (Pass pass = uses_sparsemax ? Pass::peak : uses_softmax ? Pass::values : Pass::done;;) {
    KeyWalk walk(arguments, item);
    for (KeyTile tile; (tile = walk.next(arguments, item)).exists();) {
      const int k_idx = key_at(arguments, item, tile.first() + thread_index());
      if (key_exists(arguments, sequence, k_idx)) {
        float scores[tile_rows];
        score_key(arguments, item, k_idx, 0, queries, scores);
        for_each<tile_rows>([&](int r) {
          const bool visible = tile.is_full() || mask(arguments, sequence, item.row(arguments, r), k_idx);
          scores[r] = visible && item.is_active(r) ? rows[r].visit(pass, scores[r]) : 0;
        });
        if (pass == Pass::done && k_idx < output_keys(arguments)) write_weights(arguments, item, k_idx, scores, sums);
      }
    }
    if (pass == Pass::done) return;
    bool repeats = false;
#pragma unroll
    for (int r = 0; r < tile_rows; ++r)
      repeats |= rows[r].end(pass, sink(arguments, sequence, item.row(arguments, r)), reductions);
    if (!repeats) pass = Pass(int(pass) + 1);
  }
}

KERNEL(weigh_rows) {
  DYNAMIC_SHARED(Queries, queries);
  SHARED_VARIABLE Reductions reductions;
  pdl_wait();
  const i64 index = block_index();
  const int count = int(strands(arguments));
  const i64 sums_size = tile_heads * output_keys(arguments);
  GLOBAL float* sums = reinterpret_cast<GLOBAL float*>(sums_memory(arguments)) + index * sums_size;
  for (i64 i = thread_index(); has_key_totals && i < sums_size; i += threads) sums[i] = 0;
  for (TilePlace place = {int(index / head_tiles / count), int(index / head_tiles % count)};; place.number += count) {
    const WorkItem item(arguments, place, int(index % head_tiles));
    if (item.is_idle()) return;
    if (has_weights) clear_weights(arguments, item);
    memory_barrier();
    load_queries(arguments, item, 0, queries);
    weigh_tile(arguments, item, queries, reductions, sums);
  }
}
