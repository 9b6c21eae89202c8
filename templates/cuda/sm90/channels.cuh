// What the producer and the consumers of the wgmma families share: pipelines of work items, notes on tiles, queries,
// keys and values.
// Needs: block_rows, caches_have_maps, dequantises_keys, dequantises_values, has_maps, has_token_order, has_watchdog,
// head_dim, key_slot_bytes, keys_stay_e4m3, pe_dim, query_slot_bytes, query_stages, raw_value_bytes, seesaws, stages,
// tile_keys, value_is_key, value_slot_bytes, values_stay_e4m3.

#pragma once

#include "cuda/gather.cuh"
#include "cuda/sm90/pipeline.cuh"

// A block's warpgroups are the producer, the consumers, and for caches that must be dequantised one more.
constexpr bool has_dequantiser = dequantises_keys || dequantises_values;
constexpr bool copies_values = seesaws || (!value_is_key && !dequantises_values);
constexpr int consumers = threads / 128 - 1 - has_dequantiser;
constexpr int slab_columns = 64;
constexpr int head_slabs = ceil_div(head_dim, slab_columns);  // The rotary part starts a slab of its own.
constexpr int depth_slabs = head_slabs + ceil_div(pe_dim, slab_columns);
constexpr int key_columns = keys_stay_e4m3 ? head_dim / 2 : head_dim;  // Of 16 bits each.

using QueryTile = SharedTile<block_rows>;
using KeyValueTile = SharedTile<tile_keys>;

INLINE bool gathers_queries(const Arguments& arguments) { return has_token_order || !has_maps(arguments); }

// What a slot of keys holds. An item without keys gets one slot that holds no tile.
struct TileNote {
  // A tile is masked unless it is full and whole, so one that exists has either flag.
  enum Flag : u32 { masked = 1, whole = 2, exists = masked | whole, last = 4, gathers_keys = 8, gathers_values = 16 };

  static INLINE TileNote of(int first_key, u32 flags) { return {u32(first_key) / 16 * 32 | flags}; }

  INLINE bool is(Flag flag) const { return (bits & flag) != 0; }
  INLINE int first_key() const { return bits / 32 * 16; }
  // Whether keys or values come by cp.async, and so need a proxy fence. The constant drops the code for boxes.
  INLINE bool gathers(Flag rows) const { return !caches_have_maps || is(rows); }

  u32 bits;
};

// Lane 0 alone reads it, since that is the lane which then releases its slot.
INLINE TileNote read_note(const TileNote& stored) { return {uniform(lane_index() == 0 ? stored.bits : 0)}; }

constexpr int item_slots = 2;
constexpr int note_slots = 1;

struct Channels {
  INLINE void init() {
    constexpr int cache_loaders = 1 + copies_values + 4 * has_dequantiser;
    items.init(1, 4 * consumers + 1 + cache_loaders);
    notes.init(1, cache_loaders);
    queries.init(1, seesaws ? 8 : 4 * block_rows / 64);
    keys.init(1 + 4 * dequantises_keys, 4 * consumers);
    values.init(dequantises_values ? 4 : 1, 4 * consumers);
    if constexpr (values_stay_e4m3) raw_values.init(1, 1);
    if constexpr (has_watchdog) finished.init(threads);
    Mbarrier::fence_init();
    next_place = {block_index(), 0};
  }
  INLINE WorkItem& item(int slot) { return reinterpret_cast<WorkItem*>(item_bytes)[slot]; }

  Pipeline<item_slots> items;
  Pipeline<note_slots> notes;
  Pipeline<query_stages> queries;
  Pipeline<stages> keys, values;
  Pipeline<2> raw_values;  // Of e4m3, before they are transposed.
  Mbarrier finished;       // For the watchdog, which must outlast every thread.
  WorkPlace next_place;    // The planner has no registers for it.
  TileNote planned[note_slots], loaded[stages];
  alignas(WorkItem) u8 item_bytes[item_slots * sizeof(WorkItem)];
};

__shared__ Channels channels;
extern __shared__ __align__(1024) u8 tile_memory[];

// Where each slot's tile lies. All lanes of a warp make it together, which keeps the address in a register.
class Slots {
 public:
  static constexpr int keys_offset = query_stages * query_slot_bytes;
  static constexpr int values_offset = keys_offset + stages * key_slot_bytes;
  static constexpr int raw_values_offset = values_offset + stages * value_slot_bytes;
  static constexpr int bytes = raw_values_offset + 2 * raw_value_bytes;  // The rest is the consumers' own.

  INLINE QueryTile queries(int slot) const { return {base_ + slot * query_slot_bytes}; }
  INLINE KeyValueTile keys(int slot) const { return {base_ + keys_offset + slot * key_slot_bytes}; }
  INLINE KeyValueTile values(int slot) const {
    return value_is_key ? keys(slot) : KeyValueTile{base_ + values_offset + slot * value_slot_bytes};
  }
  INLINE KeyValueTile raw_values(int slot) const { return {base_ + raw_values_offset + slot * raw_value_bytes}; }
  INLINE u32 base() const { return base_; }

 private:
  u32 base_ = uniform(shared_address(tile_memory));
};

// Calls `work` with each item that the producer posts.
template <class Work>
INLINE void for_each_item(Work work) {
  for (PipelineState items(channels.items);; items.release()) {
    items.wait();
    const WorkItem& item = channels.item(items.slot());
    if (uniform(item.is_spare())) return;
    work(item);
    warp_barrier();
  }
}
