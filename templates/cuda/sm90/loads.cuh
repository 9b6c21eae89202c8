// How one warp of the producer fills a slot.
//
// Rows come through TMA where tensor maps can describe them. Otherwise the warp gathers them with cp.async.
// Needs: box_keys, cache_tokens, caches_have_maps, converts_queries, dequantises_keys, dequantises_values,
// group_columns, has_maps, head_dim, hints_l2, k_map, k_pe_map, k_pe_rows, k_rows, key_outer, key_token, pe_dim, q_map,
// q_pe_map, q_pe_rows, q_rows, QFormat, rereads_caches, seesaws, Sequence, TensorMaps, tile_keys, v_map, v_rows,
// value_dim, value_is_key, values_stay_e4m3.

#pragma once

#include "cuda/query_tiles.cuh"
#include "cuda/sm90/channels.cuh"
#include "cuda/sm90/tma.cuh"

// Queries are read once, and so is a cache that one block decodes from.
constexpr Eviction query_eviction = hints_l2 ? Eviction::first : Eviction::normal;
constexpr Eviction cache_eviction = hints_l2 && !rereads_caches ? Eviction::first : Eviction::normal;

// Fills the columns of a tile up to a multiple of 16.
template <int columns, int rows, class Locate>
INLINE void gather_rows(SharedTile<rows> tile, Locate locate) {
  if constexpr (columns > 0) gather<32, columns, ceil_div(columns, 16) * 16>(tile, locate);
}

INLINE void finish_gathering(Mbarrier& full) {
  full.cp_async_arrive();
  warp_barrier();
  if (lane_index() == 0) full.arrive();
}

// Copies the boxes at `corner` and to its right, into the rows from `first_row` of every slab.
template <int columns, Eviction eviction, int rows>
INLINE void load_slabs(SharedTile<rows> tile, int first_row, const TensorMap& map, Corner corner, Mbarrier& full) {
#pragma unroll
  for (int slab = 0; slab < ceil_div(columns, slab_columns); ++slab, corner.column += slab_columns)
    tma_load<eviction>(tile.slab(slab).base + first_row * tile.row_bytes, map, corner, full);
}

// A map has one element along an axis that is broadcast.
template <class Format>
INLINE Corner corner_in(const Rows<Format>& tensor, int outer, int token, int head) {
  return {0, tensor.head_stride == 0 ? 0 : head, tensor.token_stride == 0 ? min(token, 0) : token,
          tensor.outer_stride == 0 ? 0 : outer};
}

// Brings queries that the consumers will round into the L2 cache.
template <int columns>
INLINE void prefetch_queries(const Rows<QFormat>& tensor, const WorkItem& item) {
  for (int r = lane_index(); columns > 0 && r < item.rows(); r += 32) {
    if (item.is_active(r)) prefetch_to_l2(item.row_in(tensor, r), columns * sizeof(QFormat::Stored));
  }
}

// Rows beyond the item's come along in a box. They affect no other row, and are never written out.
INLINE void load_queries(const Arguments& arguments, const TensorMaps& maps, const WorkItem& item, QueryTile tile,
                         Mbarrier& full) {
  if (gathers_queries(arguments)) {
    gather_rows<head_dim>(tile, query_locator(q_rows(arguments), item));
    gather_rows<pe_dim>(tile.slab(head_slabs), query_locator(q_pe_rows(arguments), item));
    finish_gathering(full);
  } else if (lane_index() == 0) {
    const auto corner = [&](auto tensor) {
      return corner_in(tensor, item.tile.sequence.b, item.token(0), item.head(0));
    };
    full.arrive_expect_tx(depth_slabs * tile_rows * tile.row_bytes);
    load_slabs<head_dim, query_eviction>(tile, 0, q_map(maps), corner(q_rows(arguments)), full);
    load_slabs<pe_dim, query_eviction>(tile.slab(head_slabs), 0, q_pe_map(maps), corner(q_pe_rows(arguments)), full);
  }
}

// Which rows of the tile at `first_key` must be gathered, as flags. A box in which the sequence ends, or its window
// begins, brings whatever is stored beyond. The mask hides such a key, but a NaN among the values would survive its
// weight of zero.
INLINE u32 gathered_rows(const Arguments& arguments, const Sequence& sequence, int first_key) {
  if (!caches_have_maps || !has_maps(arguments)) return TileNote::gathers_keys | TileNote::gathers_values;
  const int keys = sequence.kv_len - first_key;
  const bool ends_cleanly = keys >= tile_keys || keys % box_keys == 0 ||
                            key_token(arguments, sequence, sequence.kv_len - 1) + 1 == cache_tokens(arguments);
  const bool begins_cleanly = sequence.first_key <= first_key || sequence.first_key % box_keys == 0;
  if ((begins_cleanly && ends_cleanly) || dequantises_values) return 0;
  return value_is_key ? TileNote::gathers_keys : TileNote::gathers_values;
}

// Loads one tile of keys or values. Lane `i` copies box `i`, whose `box_keys` keys are consecutive in storage.
class TileLoader {
 public:
  INLINE TileLoader(const Arguments& arguments, const WorkItem& item, TileNote note)
      : arguments_(arguments), item_(item), note_(note) {
    const int k_idx = note.first_key() + lane_index() * box_keys;
    outer_ = key_outer(arguments, sequence(), k_idx);
    // A box of no keys is taken from outside the tensor, and so is zeros.
    const int first_seen = max(k_idx, min(sequence().first_key, k_idx + box_keys - 1));
    token_ = key_exists(arguments, sequence(), first_seen) ? key_token(arguments, sequence(), k_idx) : -box_keys;
  }

  // Of keys that are dequantised, this is left with the rotary part, unless that must be rounded too. Under `seesaws`,
  // the keys' pipeline has the first consumer's columns, and the values' pipeline the rest.
  INLINE void load_keys(const TensorMaps& maps, KeyValueTile tile, Mbarrier& full) const {
    if constexpr (seesaws) return load_key_columns<0, group_columns, 0>(maps, tile, full);
    load_key_columns<0, (dequantises_keys ? 0 : key_columns), (converts_queries ? 0 : pe_dim)>(maps, tile, full);
  }

  INLINE void load_values(const TensorMaps& maps, KeyValueTile tile, Mbarrier& full) const {
    constexpr int columns = values_stay_e4m3 ? value_dim / 2 : value_dim;
    if constexpr (seesaws) {
      load_key_columns<group_columns, larger(head_dim - group_columns, 0), pe_dim>(maps, tile, full);
    } else if (!note_.gathers(TileNote::gathers_values)) {
      expect(ceil_div(columns, slab_columns), full);
      copy_boxes<columns>(v_rows(arguments_), v_map(maps), 0, tile, full);
    } else {
      gather_rows<columns>(tile, locator(v_rows(arguments_)));
      finish_gathering(full);
    }
  }

 private:
  template <int first, int columns, int rotary>
  INLINE void load_key_columns(const TensorMaps& maps, KeyValueTile tile, Mbarrier& full) const {
    if (!note_.gathers(TileNote::gathers_keys)) {
      expect(ceil_div(columns, slab_columns) + ceil_div(rotary, slab_columns), full);
      copy_boxes<columns>(k_rows(arguments_), k_map(maps), first, tile.slab(first / slab_columns), full);
      copy_boxes<rotary>(k_pe_rows(arguments_), k_pe_map(maps), 0, tile.slab(head_slabs), full);
    } else {
      gather_rows<columns>(tile.slab(first / slab_columns), locator(k_rows(arguments_), first));
      gather_rows<rotary>(tile.slab(head_slabs), locator(k_pe_rows(arguments_)));
      finish_gathering(full);
    }
  }

  INLINE const Sequence& sequence() const { return item_.tile.sequence; }

  static INLINE void expect(int slabs, Mbarrier& full) {
    if (lane_index() == 0) full.arrive_expect_tx(slabs * KeyValueTile::slab_bytes);
    warp_barrier();
  }

  template <int columns, class Format>
  INLINE void copy_boxes(const Rows<Format>& cache, const TensorMap& map, int first_column, KeyValueTile tile,
                         Mbarrier& full) const {
    Corner corner = corner_in(cache, outer_, token_, item_.kv_head());
    corner.column = first_column;
    if (lane_index() < tile_keys / box_keys)
      load_slabs<columns, cache_eviction>(tile, lane_index() * box_keys, map, corner, full);
  }

  template <class Format>
  INLINE auto locator(const Rows<Format>& cache, int first_column = 0) const {
    return key_locator(cache, arguments_, item_, note_.first_key(), first_column);
  }

  const Arguments& arguments_;
  const WorkItem& item_;
  TileNote note_;
  int outer_, token_;
};
