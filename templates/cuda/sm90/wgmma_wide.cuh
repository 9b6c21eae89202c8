// Attention on wgmma, for values too wide for one warpgroup's registers. Two warpgroups share 64 rows, and each has
// half of the output's columns. The leader alone computes the weights, and hands them to the follower.
// Needs: group_columns, TensorMaps.

#include "cuda/sm90/consumer.cuh"
#include "cuda/sm90/mailbox.cuh"
#include "cuda/sm90/producer.cuh"

struct alignas(8) TileLetter {
  TileWeights weights;
  Rescaling<16> rescaling;
};
static_assert(Slots::bytes + 128 * sizeof(TileLetter) <= shared_bytes);

INLINE void add_values(TileStream& stream, TileNote note, TileLetter& letter, int first_column, Outputs& outputs) {
  letter.rescaling.apply(outputs);
  start_AB(letter.weights, stream.await_values(note).slab(first_column / slab_columns), outputs);
  await_product<0>(outputs);
  stream.release_values();
}

// Calls `attend` with each tile of the current item, once its keys have landed. Returns whether there was any.
template <class Attend>
INLINE bool for_each_tile(TileStream& stream, Attend attend) {
  TileNote note = stream.await_keys();
  if (!note.is(TileNote::exists)) {
    stream.release_empty_slot();
    return false;
  }
  for (;; note = stream.await_keys()) {
    attend(note);
    if (note.is(TileNote::last)) return true;
  }
}

INLINE void lead(const Arguments& arguments) {
  PipelineState query_pipeline(channels.queries);
  TileStream stream;
  for_each_item([&](const WorkItem& item) {
    Softmax softmax(arguments, item, warp_row(), Slots().base());
    Outputs outputs = {};
    Queries queries(arguments, item, query_pipeline, 0, softmax);
    const bool had_tiles = for_each_tile(stream, [&](TileNote note) {
      stage_terms(softmax, note);
      Scores scores;
      queries.start_ABt(stream.keys(), scores);
      await_product<0>(scores);
      stream.release_keys();
      queries.release_after(note);
      TileLetter letter;
      letter.rescaling = weigh(softmax, scores, note);
      letter.weights.assign(scores);
      Mailbox::send(letter);
      add_values(stream, note, letter, 0, outputs);
    });
    if (!had_tiles) queries.release_after({TileNote::last});
    alignas(8) const RowTotals totals = softmax.finish();
    Mailbox::send(totals);
    write_outputs(arguments, item, warp_row(), 0, totals, outputs);
  });
  Mailbox::emptied().sync();
}

INLINE void follow(const Arguments& arguments) {
  TileStream stream;
  Mailbox::emptied().arrive();
  for_each_item([&](const WorkItem& item) {
    Outputs outputs = {};
    for_each_tile(stream, [&](TileNote note) {
      stream.release_keys();
      TileLetter letter;
      Mailbox::receive(letter);
      add_values(stream, note, letter, group_columns, outputs);
    });
    alignas(8) RowTotals totals;
    Mailbox::receive(totals);
    write_outputs(arguments, item, warp_row(), group_columns, totals, outputs);
  });
}

extern "C" __global__ void __launch_bounds__(threads, 1)
    wgmma_wide(const __grid_constant__ Arguments arguments, const __grid_constant__ TensorMaps maps) {
  run_block(arguments, maps, [&](int consumer) { consumer == 0 ? lead(arguments) : follow(arguments); });
}
