// How one warp of the producer fills a slot.
//
// Rows come through the copy engine where tensor maps can describe them. Otherwise the warp gathers them with cp.async.

// Fills the columns of a tile up to a multiple of 16.
template <int columns, int rows, class Locate>
DEVICE void gather_rows(SharedTile<rows> tile, Locate locate) {
  if constexpr (columns > 0) gather<32, columns, ceil_div(columns, 16) * 16>(tile, locate);
}

DEVICE void finish_gathering(Barrier& filled) {
  filled.expect_own_copies();
  __syncwarp();
  if (lane_index() == 0) filled.arrive();
}

// Copies the boxes at `corner` and to its right, into the rows from `first_row` of every slab.
template <int columns, int rows>
DEVICE void load_slabs(SharedTile<rows> tile, int first_row, const TensorMap& map, Corner corner, Barrier& filled) {
#pragma unroll
  for (int slab = 0; slab < ceil_div(columns, slab_columns); ++slab) {
    corner.column = slab * slab_columns;
    load_box(tile.slab(slab).base + first_row * tile.row_bytes, map, corner, filled);
  }
}

// A map has one element along an axis that is broadcast.
template <class Format>
DEVICE Corner corner_in(const Rows<Format>& tensor, int outer, int token, int head) {
  return {0, tensor.head_stride == 0 ? 0 : head, tensor.token_stride == 0 ? min(token, 0) : token,
          tensor.outer_stride == 0 ? 0 : outer};
}

// Brings queries that the consumers will round into the second-level cache.
template <int columns>
DEVICE void prefetch_queries(const Rows<QFormat>& tensor, const WorkItem& item) {
  for (int r = lane_index(); columns > 0 && r < item.rows(); r += 32) {
    if (item.is_active(r)) prefetch_to_l2(item.row_in(tensor, r), columns * sizeof(QFormat::Stored));
  }
}

// Rows beyond the item's come along in a box. They affect no other row, and are never written out.
DEVICE void load_queries(const Arguments& arguments, const TensorMaps& maps, const WorkItem& item, QueryTile tile,
                         Barrier& filled) {
  if (!has_maps(arguments)) {
    gather_rows<head_dim>(tile, query_locator(q_rows(arguments), item));
    gather_rows<pe_dim>(tile.slab(head_slabs), query_locator(q_pe_rows(arguments), item));
    finish_gathering(filled);
  } else if (lane_index() == 0) {
    const auto corner = [&](auto tensor) {
      return corner_in(tensor, item.tile.sequence.b, item.token(0), item.head(0));
    };
    filled.arrive_expecting(depth_slabs * tile_rows * tile.row_bytes);
    load_slabs<head_dim>(tile, 0, q_map(maps), corner(q_rows(arguments)), filled);
    load_slabs<pe_dim>(tile.slab(head_slabs), 0, q_pe_map(maps), corner(q_pe_rows(arguments)), filled);
  }
}

// Which rows of the tile at `first_key` must be gathered, as flags. A box in which the sequence ends, or its window
// begins, brings whatever is stored beyond. The mask hides such a key, but a NaN among the values would survive its
// weight of zero.
DEVICE u32 gathered_rows(const Arguments& arguments, const Sequence& sequence, int first_key) {
  if (!caches_have_maps || !has_maps(arguments)) return TileNote::gathers_keys | TileNote::gathers_values;
  const int keys = sequence.kv_len - first_key;
  const bool ends_cleanly = keys >= tile_keys || keys % box_keys == 0 ||
                            key_token(arguments, sequence, sequence.kv_len - 1) + 1 == cache_tokens(arguments);
  const bool begins_cleanly = sequence.first_key <= first_key || sequence.first_key % box_keys == 0;
  if ((begins_cleanly && ends_cleanly) || decodes_values) return 0;
  return value_is_key ? TileNote::gathers_keys : TileNote::gathers_values;
}

// Loads one tile of keys or values. Lane `i` copies box `i`, whose `box_keys` keys are consecutive in storage.
class TileLoader {
 public:
  DEVICE TileLoader(const Arguments& arguments, const WorkItem& item, TileNote note)
      : arguments_(arguments), item_(item), note_(note) {
    const int k_idx = note.first_key() + lane_index() * box_keys;
    outer_ = key_outer(arguments, sequence(), k_idx);
    // A box of no keys is taken from outside the tensor, and so is zeros.
    const int first_seen = max(k_idx, min(sequence().first_key, k_idx + box_keys - 1));
    token_ = key_exists(arguments, sequence(), first_seen) ? key_token(arguments, sequence(), k_idx) : -box_keys;
  }

  // Of keys that are decoded, this is left with the rotary part, unless that must be rounded too.
  DEVICE void load_keys(const TensorMaps& maps, KeyValueTile tile, Barrier& filled) const {
    constexpr int columns = decodes_keys ? 0 : key_columns;
    constexpr int rotary = converts_queries ? 0 : pe_dim;
    if (!note_.gathers(TileNote::gathers_keys)) {
      expect(ceil_div(columns, slab_columns) + ceil_div(rotary, slab_columns), filled);
      copy_boxes<columns>(k_rows(arguments_), k_map(maps), tile, filled);
      copy_boxes<rotary>(k_pe_rows(arguments_), k_pe_map(maps), tile.slab(head_slabs), filled);
    } else {
      gather_rows<columns>(tile, locator(k_rows(arguments_)));
      gather_rows<rotary>(tile.slab(head_slabs), locator(k_pe_rows(arguments_)));
      finish_gathering(filled);
    }
  }

  DEVICE void load_values(const TensorMaps& maps, KeyValueTile tile, Barrier& filled) const {
    if (!note_.gathers(TileNote::gathers_values)) {
      expect(ceil_div(value_dim, slab_columns), filled);
      copy_boxes<value_dim>(v_rows(arguments_), v_map(maps), tile, filled);
    } else {
      gather_rows<value_dim>(tile, locator(v_rows(arguments_)));
      finish_gathering(filled);
    }
  }

 private:
  DEVICE const Sequence& sequence() const { return item_.tile.sequence; }

  static DEVICE void expect(int slabs, Barrier& filled) {
    if (lane_index() == 0) filled.arrive_expecting(slabs * KeyValueTile::slab_bytes);
    __syncwarp();
  }

  template <int columns, class Format>
  DEVICE void copy_boxes(const Rows<Format>& cache, const TensorMap& map, KeyValueTile tile, Barrier& filled) const {
    if (lane_index() < tile_keys / box_keys)
      load_slabs<columns>(tile, lane_index() * box_keys, map, corner_in(cache, outer_, token_, item_.kv_head()),
                          filled);
  }

  template <class Format>
  DEVICE auto locator(const Rows<Format>& cache) const {
    return key_locator(cache, arguments_, item_, note_.first_key());
  }

  const Arguments& arguments_;
  const WorkItem& item_;
  TileNote note_;
  int outer_, token_;
};
