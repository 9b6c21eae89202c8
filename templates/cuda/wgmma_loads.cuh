// How one warp of the producer fills a slot.
//
// Rows come through the copy engine where tensor maps can describe them. Otherwise the warp gathers them with cp.async.

// Fills the columns of a tile up to a multiple of 16. `locate(row)` is null for a row of zeros.
template <int columns, int rows, class Locate>
DEVICE void gather(SharedTile<rows> tile, Locate locate) {
  const int chunk = lane_index() % 8;
#pragma unroll 1
  for (int first = 0; first < rows; first += 32) {
    const u64 located = reinterpret_cast<u64>(locate(first + lane_index()));
#pragma unroll 2
    for (int row = first + lane_index() / 8; row < min(first + 32, rows); row += 4) {
      const u16* source = reinterpret_cast<const u16*>(__shfl_sync(all_lanes, located, row % 32));
#pragma unroll
      for (int slab = 0; slab < ceil_div(columns, slab_columns); ++slab) {
        const int column = slab * slab_columns + chunk * 8;
        if (column < ceil_div(columns, 16) * 16)
          copy_async(tile.slab(slab).chunk(row, chunk), source + column, source != nullptr && column < columns);
      }
    }
  }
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
  return {0, tensor.head_stride == 0 ? 0 : head, token, tensor.outer_stride == 0 ? 0 : outer};
}

// Rows beyond the item's come along in a box. They affect no other row, and are never written out.
DEVICE void load_queries(const Arguments& arguments, const TensorMaps& maps, const WorkItem& item, QueryTile tile,
                         Barrier& filled) {
  if (!has_maps(arguments)) {
    const auto rows_of = [&](auto tensor) {
      return [=, &item](int r) { return item.is_active(r) ? item.row_in(tensor, r) : nullptr; };
    };
    gather<head_dim>(tile, rows_of(q_rows(arguments)));
    if constexpr (pe_dim > 0) gather<pe_dim>(tile.slab(head_slabs), rows_of(q_pe_rows(arguments)));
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

// Loads one tile of keys or values. Lane `i` copies box `i`, whose `box_keys` keys are consecutive in storage.
class TileLoader {
 public:
  DEVICE TileLoader(const Arguments& arguments, const WorkItem& item, int first_key)
      : arguments_(arguments), item_(item), first_key_(first_key) {
    const int k_idx = first_key + lane_index() * box_keys;
    outer_ = key_outer(arguments, sequence(), k_idx);
    // A box of no keys is taken from outside the tensor, and so is zeros.
    token_ = key_exists(arguments, sequence(), k_idx) ? key_token(arguments, sequence(), k_idx) : -box_keys;
  }

  DEVICE void load_keys(const TensorMaps& maps, KeyValueTile tile, Barrier& filled) const {
    if (can_copy_boxes(value_is_key)) {
      expect(depth_slabs, filled);
      copy_boxes<head_dim>(k_rows(arguments_), k_map(maps), tile, filled);
      copy_boxes<pe_dim>(k_pe_rows(arguments_), k_pe_map(maps), tile.slab(head_slabs), filled);
    } else {
      gather_rows<head_dim>(k_rows(arguments_), tile);
      if constexpr (pe_dim > 0) gather_rows<pe_dim>(k_pe_rows(arguments_), tile.slab(head_slabs));
      finish_gathering(filled);
    }
  }

  DEVICE void load_values(const TensorMaps& maps, KeyValueTile tile, Barrier& filled) const {
    if (can_copy_boxes(true)) {
      expect(ceil_div(value_dim, slab_columns), filled);
      copy_boxes<value_dim>(v_rows(arguments_), v_map(maps), tile, filled);
    } else {
      gather_rows<value_dim>(v_rows(arguments_), tile);
      finish_gathering(filled);
    }
  }

 private:
  DEVICE const Sequence& sequence() const { return item_.tile.sequence; }

  // A box that the sequence ends in brings whatever is stored beyond. The mask hides such a key, but a NaN among the
  // values would survive its weight of zero.
  DEVICE bool can_copy_boxes(bool holds_values) const {
    if (!caches_have_maps || !has_maps(arguments_)) return false;
    const int keys = sequence().kv_len - first_key_;
    return !holds_values || keys >= tile_keys || keys % box_keys == 0 ||
           key_token(arguments_, sequence(), sequence().kv_len - 1) + 1 == cache_tokens(arguments_);
  }

  static DEVICE void expect(int slabs, Barrier& filled) {
    if (lane_index() == 0) filled.arrive_expecting(slabs * KeyValueTile::slab_bytes);
    __syncwarp();
  }

  template <int columns>
  DEVICE void copy_boxes(const Rows<QFormat>& cache, const TensorMap& map, KeyValueTile tile, Barrier& filled) const {
    if (lane_index() < tile_keys / box_keys)
      load_slabs<columns>(tile, lane_index() * box_keys, map, corner_in(cache, outer_, token_, item_.kv_head()),
                          filled);
  }

  template <int columns>
  DEVICE void gather_rows(const Rows<QFormat>& cache, KeyValueTile tile) const {
    gather<columns>(tile, [&](int key) {
      const int k_idx = first_key_ + key;
      return key_exists(arguments_, sequence(), k_idx) ? key_row(cache, arguments_, item_, k_idx) : nullptr;
    });
  }

  const Arguments& arguments_;
  const WorkItem& item_;
  int first_key_;
  int outer_, token_;
};
