#pragma once

#include "generator/cuda/staged_terms.h"

namespace attnjit::cuda {

/// What follows from a config of the wgmma families: the roles of the warpgroups, and their registers and shared
/// memory.
struct WarpgroupBlocking {
  static constexpr int group_rows = 64;
  static constexpr int most_group_columns = 256;
  /// ptxas wants each instruction to fit in the registers that the block starts with, which are few for 512 threads.
  static constexpr int most_crowded_columns = 192;
  static constexpr int usual_registers = 224;

  WarpgroupBlocking(const Request& request, const Config& config);

  bool has_dequantiser() const { return dequantises_k || dequantises_v; }
  int threads() const { return 128 * (1 + consumers + (has_dequantiser() ? 1 : 0)); }
  bool is_crowded() const { return threads() == 512; }
  /// Whether the knob `registers` divides them between the consumers and the producer.
  bool shares_registers() const { return consumers == 2 && !has_dequantiser(); }
  int shared_bytes() const;
  /// Those of a consumer that hold matrices.
  int matrix_registers() const;
  /// Whether a warp's 16 rows are a box of the output.
  bool can_stage_output() const { return 16 % rows.heads == 0 || rows.heads % 16 == 0; }

  bool is_wide;  ///< Two consumers share the rows, and divide the output's columns.
  int block_rows, tile_keys, stages, query_stages;
  bool holds_queries, overlaps_softmax, ping_pongs, stages_output;
  bool seesaws;  ///< Both consumers of a wide block compute scores, of alternate tiles.
  RowTile rows;
  int consumers, group_columns, depth;
  int product_columns;  ///< Of the first instruction on a tile of values. A second takes any that are left.
  int box_keys;         ///< Consecutive in storage wherever a tile starts.
  bool keys_stay_e4m3, values_stay_e4m3, dequantises_k, dequantises_v;
  bool caches_have_maps;
  int query_slot_bytes, key_slot_bytes, value_slot_bytes;
  int raw_value_bytes;  ///< Of a tile of e4m3 values before it is transposed. There are two.
  Staging staging;
  int producer_registers, dequantiser_registers, consumer_registers;
};

}  // namespace attnjit::cuda
