// What the producer and the consumers of the wgmma families share: rings of work items, notes on tiles, queries, keys
// and values.

// A block's warpgroups are the producer, the consumers, and for caches that must be decoded one more.
constexpr bool has_decoder = decodes_keys || decodes_values;
constexpr bool copies_values = !value_is_key && !decodes_values;
constexpr int consumers = threads / 128 - 1 - has_decoder;
constexpr int slab_columns = 64;
constexpr int head_slabs = ceil_div(head_dim, slab_columns);  // The rotary part starts a slab of its own.
constexpr int depth_slabs = head_slabs + ceil_div(pe_dim, slab_columns);
constexpr int key_columns = keys_stay_e4m3 ? head_dim / 2 : head_dim;  // Of 16 bits each.

using QueryTile = SharedTile<block_rows>;
using KeyValueTile = SharedTile<tile_keys>;

// Slots that some warps fill and others read, each in the same order.
template <int slots>
struct Ring {
  DEVICE void init(int filling_warps, int reading_warps) {
    for (int slot = 0; slot < slots; ++slot) {
      filled[slot].init(filling_warps);
      drained[slot].init(reading_warps);
    }
  }

  Barrier filled[slots], drained[slots];
};

// One warp's place in a ring. A filling warp claims and advances; a reading one awaits and releases.
template <int slots>
class Cursor {
 public:
  DEVICE explicit Cursor(Ring<slots>& ring) : ring_(ring) {}

  DEVICE int slot() const { return position_ % slots; }
  DEVICE void advance() { position_ = (position_ + 1) % (2 * slots); }

  template <bool is_bounded = false>
  DEVICE Barrier& claim() {
    Barrier& drained = ring_.drained[slot()];
    is_bounded ? drained.await_or_trap(lap() ^ 1) : drained.await(lap() ^ 1);
    __syncwarp();  // No lane may still be waiting when the slot goes round again.
    return ring_.filled[slot()];
  }

  DEVICE void await() { ring_.filled[slot()].await(lap()); }
  DEVICE void release() {
    if (lane_index() == 0) ring_.drained[slot()].arrive();
    advance();
  }

 private:
  DEVICE u32 lap() const { return position_ / slots; }

  Ring<slots>& ring_;
  u32 position_ = 0;
};

// What a slot of keys holds. An item without keys gets one slot that holds no tile.
struct TileNote {
  // A tile is masked unless it is full and whole, so one that exists has either flag.
  enum Flag : u32 { masked = 1, whole = 2, exists = masked | whole, last = 4, gathers_keys = 8, gathers_values = 16 };

  static DEVICE TileNote of(int first_key, u32 flags) { return {u32(first_key) / 16 * 32 | flags}; }

  DEVICE bool is(Flag flag) const { return (bits & flag) != 0; }
  DEVICE int first_key() const { return bits / 32 * 16; }
  // Whether keys or values come by cp.async, and so need a proxy fence. The constant drops the code for boxes.
  DEVICE bool gathers(Flag rows) const { return !caches_have_maps || is(rows); }

  u32 bits;
};

// Lane 0 alone reads it, since that is the lane which then releases its slot.
DEVICE TileNote read_note(const TileNote& stored) { return {uniform(lane_index() == 0 ? stored.bits : 0)}; }

constexpr int item_slots = 2;
constexpr int note_slots = 1;

struct Channels {
  DEVICE void init() {
    constexpr int cache_loaders = 1 + copies_values + 4 * has_decoder;
    items.init(1, 4 * consumers + 1 + cache_loaders);
    notes.init(1, cache_loaders);
    queries.init(1, 4 * block_rows / 64);
    keys.init(1 + 4 * decodes_keys, 4 * consumers);
    values.init(decodes_values ? 4 : 1, 4 * consumers);
    if constexpr (has_watchdog) finished.init(threads);
    Barrier::publish_inits();
  }
  DEVICE WorkItem& item(int slot) { return reinterpret_cast<WorkItem*>(item_bytes)[slot]; }

  Ring<item_slots> items;
  Ring<note_slots> notes;
  Ring<query_stages> queries;
  Ring<stages> keys, values;
  Barrier finished;  // For the watchdog, which must outlast every thread.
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
  static constexpr int bytes = values_offset + stages * value_slot_bytes;  // The rest is the consumers' own.

  DEVICE QueryTile queries(int slot) const { return {base_ + slot * query_slot_bytes}; }
  DEVICE KeyValueTile keys(int slot) const { return {base_ + keys_offset + slot * key_slot_bytes}; }
  DEVICE KeyValueTile values(int slot) const {
    return value_is_key ? keys(slot) : KeyValueTile{base_ + values_offset + slot * value_slot_bytes};
  }

 private:
  u32 base_ = uniform(shared_address(tile_memory));
};

// Calls `work` with each item that the producer posts.
template <class Work>
DEVICE void for_each_item(Work work) {
  for (Cursor items(channels.items);; items.release()) {
    items.await();
    const WorkItem& item = channels.item(items.slot());
    if (uniform(item.is_spare())) return;
    work(item);
    __syncwarp();
  }
}
