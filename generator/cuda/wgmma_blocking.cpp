#include "generator/cuda/wgmma_blocking.h"

#include <algorithm>
#include <numeric>

#include "generator/cuda/tensor_cores.h"
#include "support/arithmetic.h"

namespace attnjit::cuda {
namespace {

constexpr int slab_row_bytes = 2 * slab_columns;

int slabs_of(int columns) { return static_cast<int>(ceil_div(columns, slab_columns)); }

}  // namespace

WarpgroupBlocking::WarpgroupBlocking(const Request& request, const Config& config)
    : is_wide(request.problem.geometry.value_dim > most_group_columns),
      block_rows(is_wide ? group_rows : config["tile_q"]),
      tile_keys(config["tile_k"]),
      stages(config["stages"]),
      query_stages(is_wide ? 1 : config["q_stages"]),
      holds_queries(!is_wide && config["q_in_registers"] != 0),
      overlaps_softmax(!is_wide && config["overlap"] != 0),
      takes_turns(!is_wide && config["turns"] != 0),
      stages_output(!is_wide && config["tma_store"] != 0),
      rows(RowTile::within_group(config["pack_heads"] != 0 ? request.problem.geometry.group() : 1, block_rows)),
      consumers(is_wide ? 2 : block_rows / group_rows) {
  const Geometry& geometry = request.problem.geometry;
  const Modes& modes = request.problem.modes();
  group_columns = is_wide ? slab_columns * ((slabs_of(geometry.value_dim) + 1) / 2) : geometry.value_dim;
  depth = static_cast<int>(round_up(geometry.head_dim, 16) + round_up(geometry.pe_dim, 16));

  // A box is whole groups of the swizzle's eight rows. A ring wraps at a place that only a launch knows.
  box_keys = modes.kv_layout == Layout::paged ? std::gcd(tile_keys, geometry.page_size) : tile_keys;
  caches_have_maps = config["tma_load"] != 0 && modes.kv_layout != Layout::ring && box_keys % 8 == 0;
  if (!caches_have_maps) box_keys = tile_keys;

  const int depth_slabs = slabs_of(geometry.head_dim) + slabs_of(geometry.pe_dim);
  const int value_slabs = slabs_of(group_columns) * (is_wide ? 2 : 1);
  query_slot_bytes = depth_slabs * block_rows * slab_row_bytes;
  key_slot_bytes = std::max(depth_slabs, modes.value_is_key ? value_slabs : 0) * tile_keys * slab_row_bytes;
  value_slot_bytes = modes.value_is_key ? 0 : value_slabs * tile_keys * slab_row_bytes;

  // Together they are what the block starts with: 168 for each of 384 threads, or 128 for each of 512.
  producer_registers = consumers == 3 ? 32 : 56;
  consumer_registers = consumers == 3 ? 160 : consumers == 2 ? 224 : 255;
}

int WarpgroupBlocking::shared_bytes() const {
  const int mailbox = is_wide ? 128 * (tile_keys + 8) : 0;
  const int staging = stages_output ? slabs_of(group_columns) * block_rows * slab_row_bytes : 0;
  return query_stages * query_slot_bytes + stages * (key_slot_bytes + value_slot_bytes) + mailbox + staging;
}

int WarpgroupBlocking::matrix_registers() const {
  return group_columns / 2 + tile_keys / 2 + (overlaps_softmax ? tile_keys / 4 : 0) + (holds_queries ? depth / 4 : 0);
}

}  // namespace attnjit::cuda
