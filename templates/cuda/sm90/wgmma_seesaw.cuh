// `wgmma_wide` in turns, on the seesaw schedule of FlashMLA. Two warpgroups share 64 rows, and each has half of the
// output's columns. The first scores the even tiles and the second the odd ones, so that each softmax runs beside a
// product of the other warpgroup. The weights pass between them, with the state of the online softmax.
//
// Only two tiles fit in shared memory. So each half of a slot has a pipeline of its own, and is loaded again as soon as
// it is free: the keys' has the left half, and the values' the right.
// Needs: group_columns, query_stages, stages, TensorMaps.

#include "cuda/sm90/consumer.cuh"
#include "cuda/sm90/mailbox.cuh"
#include "cuda/sm90/producer.cuh"

struct alignas(8) TileLetter {
  TileWeights weights;
  float row_max[2], row_sum[2];
};
static_assert(Slots::bytes + 128 * sizeof(TileLetter) <= shared_bytes);

// One warpgroup's place in the pipeline of a half. It awaits each tile, and later releases it, both in order.
class Half {
 public:
  INLINE explicit Half(Pipeline<stages>& pipeline) : awaited_(pipeline), released_(pipeline) {}

  // Returns the slot.
  INLINE int await() {
    const int slot = awaited_.slot();
    awaited_.wait();
    awaited_.advance();
    return slot;
  }
  INLINE void release() { released_.release(); }

 private:
  PipelineState<stages> awaited_, released_;
};

class Seesaw {
 public:
  INLINE explicit Seesaw(const Arguments& arguments) : arguments_(arguments) {}

  INLINE void attend_even(const WorkItem& item) {
    Softmax softmax(arguments_, item, warp_row(), slots_.base());
    Outputs outputs = {};
    Queries queries(arguments_, item, query_pipeline_, 0, softmax);
    for (Tile tile = first_tile(queries); tile.note.is(TileNote::exists); tile = await_left()) {
      Scores scores;
      multiply_ABt(tile, queries, softmax, scores);
      right_.release();
      TileLetter letter;
      const Rescaling<16> rescaling = write_letter(tile, softmax, scores, letter);
      Mailbox::send(letter);
      add_values(letter, rescaling, tile.keys, left_, outputs);
      if (tile.note.is(TileNote::last)) break;

      tile = await_left();
      queries.release_after(tile.note);
      Mailbox::take_reply(letter);
      right_.await();
      right_.release();
      add_values(letter, adopt(letter, softmax), tile.keys, left_, outputs);
      if (tile.note.is(TileNote::last)) break;
    }
    write_outputs(arguments_, item, warp_row(), 0, softmax.finish(), outputs);
  }

  INLINE void attend_odd(const WorkItem& item) {
    Softmax softmax(arguments_, item, warp_row(), slots_.base());
    Outputs outputs = {};
    Queries queries(arguments_, item, query_pipeline_, 0, softmax, true);
    for (Tile even = first_tile(queries); even.note.is(TileNote::exists); even = await_left()) {
      left_.release();
      queries.release_after(even.note);
      await_right(even);
      TileLetter earlier;
      if (even.note.is(TileNote::last)) {
        Mailbox::receive(earlier);
        add_values(earlier, adopt(earlier, softmax), right_of(even), right_, outputs);
        break;
      }

      const Tile odd = await_left();
      Scores scores;
      multiply_ABt(odd, queries, softmax, scores);
      left_.release();
      Mailbox::receive(earlier);
      const Rescaling<16> to_earlier = adopt(earlier, softmax);
      TileLetter letter;
      const Rescaling<16> rescaling = write_letter(odd, softmax, scores, letter);
      Mailbox::reply(letter);
      add_values(earlier, to_earlier, right_of(even), right_, outputs);
      add_values(letter, rescaling, right_of(odd), right_, outputs);
      if (odd.note.is(TileNote::last)) break;
    }
    write_outputs(arguments_, item, warp_row(), group_columns, softmax.finish(), outputs);
  }

 private:
  struct Tile {
    TileNote note;
    KeyValueTile keys;
  };

  static INLINE KeyValueTile right_of(Tile tile) { return tile.keys.slab(group_columns / slab_columns); }

  INLINE Tile await_left() {
    const int slot = left_.await();
    const TileNote note = read_note(channels.loaded[slot]);
    if (note.gathers(TileNote::gathers_keys)) fence_async_proxy();
    return {note, slots_.keys(slot)};
  }

  INLINE void await_right(Tile tile) {
    right_.await();
    if (tile.note.gathers(TileNote::gathers_keys)) fence_async_proxy();
  }

  // An item without keys has one slot, which holds no tile.
  INLINE Tile first_tile(Queries& queries) {
    const Tile tile = await_left();
    if (!tile.note.is(TileNote::exists)) {
      queries.release_after(tile.note);
      left_.release();
      right_.await();
      right_.release();
    }
    return tile;
  }

  INLINE void multiply_ABt(Tile tile, Queries& queries, Softmax& softmax, Scores& scores) {
    stage_terms(softmax, tile.note);
    queries.start_ABt<0, group_columns / 16>(tile.keys, scores);
    await_right(tile);
    queries.start_ABt<group_columns / 16>(tile.keys, scores);
    await_product<0>(scores);
    queries.release_after(tile.note);
  }

  static INLINE Rescaling<16> write_letter(Tile tile, Softmax& softmax, Scores& scores, TileLetter& letter) {
    const Rescaling<16> rescaling = weigh(softmax, scores, tile.note);
    letter.weights.assign(scores);
    for_each<2>([&](int i) {
      letter.row_max[i] = softmax.row_max[i];
      letter.row_sum[i] = softmax.row_sum[i];
    });
    return rescaling;
  }

  static INLINE Rescaling<16> adopt(const TileLetter& letter, Softmax& softmax) {
    Rescaling<16> rescaling;
    for_each<2>([&](int i) {
      rescaling.factors[i] = rescale_factor(softmax.row_max[i], letter.row_max[i]);
      softmax.row_max[i] = letter.row_max[i];
      softmax.row_sum[i] = letter.row_sum[i];
    });
    return rescaling;
  }

  static INLINE void add_values(TileLetter& letter, Rescaling<16> rescaling, KeyValueTile values, Half& half,
                                Outputs& outputs) {
    rescaling.apply(outputs);
    start_AB(letter.weights, values, outputs);
    await_product<0>(outputs);
    half.release();
  }

  const Arguments& arguments_;
  Slots slots_;
  PipelineState<query_stages> query_pipeline_{channels.queries};
  Half left_{channels.keys}, right_{channels.values};
};

extern "C" __global__ void __launch_bounds__(threads, 1)
    wgmma_wide(const __grid_constant__ Arguments arguments, const __grid_constant__ TensorMaps maps) {
  run_block(arguments, maps, [&](int consumer) {
    Seesaw seesaw(arguments);
    if (consumer == 0) {
      for_each_item([&](const WorkItem& item) { seesaw.attend_even(item); });
      Mailbox::emptied().sync();
    } else {
      Mailbox::emptied().arrive();
      for_each_item([&](const WorkItem& item) { seesaw.attend_odd(item); });
    }
  });
}
