// The producer warpgroup. One warp plans the work, and one each loads the queries, the keys and the values, so that
// none waits for another's slots, and each needs few registers.
// Needs: block_rows, consumer_registers, converts_queries, counter_memory, dequantiser_registers, dequantises_keys,
// dequantises_values, draws_items, has_maps, has_watchdog, head_dim, pe_dim, producer_registers, q_pe_rows, q_rows,
// queries_in_registers, query_stages, seesaws, stages, TensorMaps, tile_keys, value_is_key, values_stay_e4m3.

#pragma once

#include "cuda/sm90/e4m3.cuh"
#include "cuda/sm90/loads.cuh"

// The block's next item that is not idle, or a spare one at the end. Blocks start on the loads or items of their own
// numbers, and draw the rest from a counter, which takes them in the order of `WorkItem`: the longest first.
INLINE void draw_item(const Arguments& arguments, WorkItem& item) {
  for (WorkPlace& next = channels.next_place; next.index >= 0 || draws_items(arguments);) {
    if (next.index < 0) next.index = gridDim.x + atomicAdd(reinterpret_cast<u64*>(counter_memory(arguments)), 1ull);
    item = WorkItem(next);
    // Read through an address that the compiler cannot follow, nothing is hoisted into the few registers there are.
    const Arguments* unknown = &arguments;
    if constexpr (producer_registers < 56) asm volatile("" : "+l"(unknown));
    item.advance(*unknown);
    const bool began_load = next.step == 0;
    next = item.next_place();
    if (item.is_spare() ? began_load : !item.is_idle()) return;
  }
  item.token_tile = -1;
}

INLINE TileNote note_on(const Arguments& arguments, const WorkItem& item, KeyTile tile, bool last) {
  if (!tile.exists()) return {TileNote::last};
  const bool whole = all_keys_exist<tile_keys>(arguments, item.tile.sequence, tile.first());
  const u32 flags = (tile.is_full() && whole ? 0 : TileNote::masked) | (whole ? TileNote::whole : 0) |
                    (last ? TileNote::last : 0) | gathered_rows(arguments, item.tile.sequence, tile.first());
  return TileNote::of(tile.first(), flags);
}

// The pipeline of notes is short, so an item is drawn only as the one before nears its end, and goes to the block that
// will be free first.
//
// This warp is also the watchdog. Whatever hangs in the block soon leaves it waiting, while in a healthy block it never
// waits for longer than a few tiles take, however long the sequence. So no other warp needs to bound its waits.
INLINE void plan_work(const Arguments& arguments) {
  PipelineState items(channels.items);
  PipelineState notes(channels.notes);
  for (;; items.advance()) {
    Mbarrier& item_posted = items.acquire<has_watchdog>();
    WorkItem& item = channels.item(items.slot());
    if (lane_index() == 0) {
      draw_item(arguments, item);
      item_posted.arrive();
    }
    warp_barrier();
    if (item.is_spare()) return;

    // The note on a tile says whether it is the last, so the walk is one tile ahead.
    KeyWalk walk(arguments, item);
    KeyTile tile;
    do {
      const KeyTile following = walk.next(arguments, item);
      if (tile.exists() || !following.exists()) {
        const TileNote note = note_on(arguments, item, tile, !following.exists());
        Mbarrier& note_posted = notes.acquire<has_watchdog>();
        if (lane_index() == 0) {
          channels.planned[notes.slot()] = note;
          note_posted.arrive();
        }
        notes.advance();
      }
      tile = following;
    } while (tile.exists());
  }
}

// Calls `load` with each note that is planned.
template <class Load>
INLINE void for_each_note(Load load) {
  PipelineState notes(channels.notes);
  for_each_item([&](const WorkItem& item) {
    TileNote note;
    do {
      notes.wait();
      note = read_note(channels.planned[notes.slot()]);
      notes.release();
      load(item, note);
    } while (!note.is(TileNote::last));
  });
}

// A box may have fewer rows than a slot, and `ldmatrix` reads them all.
INLINE void clear_spare_rows(QueryTile tile) {
  for (int row = tile_rows; row < block_rows; ++row) {
    for (int slab = 0; slab < depth_slabs; ++slab)
      shared_at<u32>(tile.slab(slab).base + row * tile.row_bytes + 4 * lane_index()) = 0;
  }
}

INLINE void produce_queries(const Arguments& arguments, const TensorMaps& maps) {
  const Slots slots;
  PipelineState queries(channels.queries);
  if constexpr (queries_in_registers && !converts_queries) {
    for (int slot = 0; slot < query_stages; ++slot) clear_spare_rows(slots.queries(slot));
  }
  for_each_item([&](const WorkItem& item) {
    if constexpr (converts_queries) {
      prefetch_queries<head_dim>(q_rows(arguments), item);
      prefetch_queries<pe_dim>(q_pe_rows(arguments), item);
      Mbarrier& vacated = queries.acquire();
      if (lane_index() == 0) vacated.arrive();
    } else {
      load_queries(arguments, maps, item, slots.queries(queries.slot()), queries.acquire());
    }
    queries.advance();
  });
}

INLINE void produce_keys(const Arguments& arguments, const TensorMaps& maps) {
  const Slots slots;
  PipelineState keys(channels.keys);
  for_each_note([&](const WorkItem& item, TileNote note) {
    const TileLoader loader(arguments, item, note);
    Mbarrier& full = keys.acquire();
    if (lane_index() == 0) channels.loaded[keys.slot()] = note;
    if (note.is(TileNote::exists)) {
      loader.load_keys(maps, slots.keys(keys.slot()), full);
    } else if (lane_index() == 0) {
      full.arrive();
    }
    keys.advance();
  });
}

INLINE void produce_values(const Arguments& arguments, const TensorMaps& maps) {
  const Slots slots;
  PipelineState values(channels.values);
  for_each_note([&](const WorkItem& item, TileNote note) {
    if (note.is(TileNote::exists)) {
      const TileLoader loader(arguments, item, note);
      loader.load_values(maps, slots.values(values.slot()), values.acquire());
    } else if constexpr (seesaws) {
      Mbarrier& full = values.acquire();  // The two halves of a slot keep in step.
      if (lane_index() == 0) full.arrive();
    } else {
      return;
    }
    values.advance();
  });
}

// Each tile is transposed while the next one loads.
INLINE void produce_e4m3_values(const Arguments& arguments, const TensorMaps& maps) {
  const Slots slots;
  PipelineState loading(channels.raw_values);
  PipelineState landed(channels.raw_values);
  PipelineState values(channels.values);
  int pending = 0;
  for_each_note([&](const WorkItem& item, TileNote note) {
    if (!note.is(TileNote::exists)) return;
    TileLoader(arguments, item, note).load_values(maps, slots.raw_values(loading.slot()), loading.acquire());
    loading.advance();
    for (++pending; pending > (note.is(TileNote::last) ? 0 : 1); --pending) {
      Mbarrier& full = values.acquire();
      landed.wait();
      transpose_e4m3(slots.raw_values(landed.slot()), {slots.values(values.slot()).base});
      fence_async_proxy();
      warp_barrier();
      if (lane_index() == 0) full.arrive();
      landed.release();
      values.advance();
    }
  });
}

template <class Cache, int rotary_columns = 0>
INLINE void dequantise_slot(const Arguments& arguments, const WorkItem& item, TileNote note,
                            PipelineState<stages>& pipeline, KeyValueTile tile) {
  constexpr int width = ceil_div(Cache::columns, 16) * 16;
  if (note.is(TileNote::exists)) {
    dequantise_tile<Cache, 128, 0, width>(arguments, item, note.first_key(), tile, [&] { pipeline.acquire(); });
    if constexpr (rotary_columns > 0) {
      dequantise_tile<RotaryCache, 128, 0, ceil_div(rotary_columns, 16) * 16>(arguments, item, note.first_key(),
                                                                              tile.slab(head_slabs), [] {});
    }
    fence_async_proxy();
  }
  Mbarrier& full = pipeline.acquire();
  if (lane_index() == 0) full.arrive();
  pipeline.advance();
}

// The work of a whole warpgroup.
INLINE void dequantise_caches(const Arguments& arguments) {
  const Slots slots;
  PipelineState keys(channels.keys);
  PipelineState values(channels.values);
  for_each_note([&](const WorkItem& item, TileNote note) {
    if constexpr (dequantises_keys)
      dequantise_slot<KeyCache, (converts_queries ? pe_dim : 0)>(arguments, item, note, keys, slots.keys(keys.slot()));
    if constexpr (dequantises_values && !value_is_key) {
      if (note.is(TileNote::exists))
        dequantise_slot<ValueCache>(arguments, item, note, values, slots.values(values.slot()));
    }
  });
}

// Sets a block up, and gives each warpgroup its role. `consume` gets the number of its warpgroup among the consumers.
template <class Consume>
INLINE void run_block(const Arguments& arguments, const TensorMaps& maps, Consume consume) {
  if (threadIdx.x == 0) channels.init();
  if (warp_index() == 1 && lane_index() < sizeof(TensorMaps) / sizeof(TensorMap) && has_maps(arguments))
    prefetch_tensor_map(reinterpret_cast<const TensorMap*>(&maps)[lane_index()]);
  block_barrier();
  pdl_wait();
  pdl_launch_dependents();
  const int warp = uniform(warp_index());
  // Called in each role. Where the roles join again, ptxas spends more instructions on the consumers' loop.
  const auto finish = [] {
    if constexpr (has_watchdog) channels.finished.arrive();
  };
  if (warp < 4) {
    if constexpr (threads > 256) setmaxnreg_dec<producer_registers>();
    if (warp == 0) plan_work(arguments);
    if (warp == 1) produce_queries(arguments, maps);
    if (warp == 2) produce_keys(arguments, maps);
    if (warp == 3 && copies_values) (values_stay_e4m3 ? produce_e4m3_values : produce_values)(arguments, maps);
    cp_async_wait_all();
    finish();
    if (has_watchdog && warp == 0) channels.finished.wait_or_trap(0);
  } else if (has_dequantiser && warp / 4 > consumers) {
    if constexpr (has_dequantiser) setmaxnreg_dec<dequantiser_registers>();
    dequantise_caches(arguments);
    finish();
  } else {
    if constexpr (threads > 256) setmaxnreg_inc<consumer_registers>();
    consume(warp / 4 - 1);
    finish();
  }
}
