#pragma once

#include "generator/kernel/family.h"
#include "generator/kernel/tiling.h"

namespace attnjit::cuda {

/// What follows from a config of the wgmma families: the roles of the warpgroups, and their registers and shared
/// memory.
struct WarpgroupBlocking {
  static constexpr int group_rows = 64;
  static constexpr int most_group_columns = 256;

  WarpgroupBlocking(const Request& request, const Config& config);

  int threads() const { return 128 * (consumers + 1); }
  int shared_bytes() const;
  /// Those of a consumer that hold matrices.
  int matrix_registers() const;
  /// Whether a warp's 16 rows are a box of the output.
  bool can_stage_output() const { return 16 % rows.heads == 0 || rows.heads % 16 == 0; }

  bool is_wide;  ///< Two consumers share the rows, and divide the output's columns.
  int block_rows, tile_keys, stages, query_stages;
  bool holds_queries, overlaps_softmax, takes_turns, stages_output;
  RowTile rows;
  int consumers, group_columns, depth;
  int box_keys;  ///< Consecutive in storage wherever a tile starts.
  bool caches_have_maps;
  int query_slot_bytes, key_slot_bytes, value_slot_bytes;
  int producer_registers, consumer_registers;
};

}  // namespace attnjit::cuda
