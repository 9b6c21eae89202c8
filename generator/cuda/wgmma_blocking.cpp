#include "generator/cuda/wgmma_blocking.h"

#include <algorithm>
#include <numeric>

#include "generator/cuda/tensor_cores.h"
#include "generator/gpu/attention.h"
#include "generator/kernel/order_knobs.h"
#include "support/arithmetic.h"

namespace attnjit::cuda {
namespace {

constexpr int slab_row_bytes = 2 * slab_columns;

int slabs_of(int columns) { return static_cast<int>(ceil_div(columns, slab_columns)); }

bool can_keep_keys_e4m3(const Problem& problem) {
  return problem.may_compute_in_e4m3() && foldable_scales(problem).keys && problem.geometry.head_dim % 32 == 0 &&
         problem.operand("k").stride_class == StrideClass::aligned;
}

/// The weights must have a known range, and a tile's sums need registers beside those of the output.
bool can_keep_values_e4m3(const Problem& problem) {
  return problem.v_format == Format::e4m3 && foldable_scales(problem).values &&
         !problem.definition->formulas.v_scale.depends_on(uses(Var::slot)) &&
         problem.modes().normalize == Normalize::softmax && problem.geometry.value_dim % 16 == 0 &&
         problem.geometry.value_dim <= 128 && problem.operand("v").stride_class == StrideClass::aligned;
}

}  // namespace

WarpgroupBlocking::WarpgroupBlocking(const Request& request, const Config& config)
    : is_wide(request.problem.geometry.value_dim > most_group_columns),
      block_rows(is_wide ? group_rows : config["tile_q"]),
      tile_keys(config["tile_k"]),
      stages(config["stages"]),
      query_stages(is_wide ? 1 : config["q_stages"]),
      holds_queries(!is_wide && config["q_in_registers"] != 0),
      overlaps_softmax(!is_wide && config["overlap"] != 0),
      ping_pongs(!is_wide && config["turns"] != 0),
      stages_output(!is_wide && config["tma_store"] != 0),
      seesaws(is_wide && config["turns"] != 0),
      rows(row_tile(request.problem, config["pack_heads"] != 0 ? request.problem.geometry.group() : 1, block_rows)),
      consumers(is_wide ? 2 : block_rows / group_rows) {
  const Geometry& geometry = request.problem.geometry;
  const Modes& modes = request.problem.modes();
  group_columns = is_wide ? slab_columns * ((slabs_of(geometry.value_dim) + 1) / 2) : geometry.value_dim;
  depth = static_cast<int>(round_up(geometry.head_dim, 16) + round_up(geometry.pe_dim, 16));
  keys_stay_e4m3 = can_keep_keys_e4m3(request.problem);
  values_stay_e4m3 = keys_stay_e4m3 && can_keep_values_e4m3(request.problem) && tile_keys % 32 == 0;
  dequantises_k = dequantises_keys(request.problem) && !keys_stay_e4m3;
  dequantises_v = dequantises_values(request.problem) && !values_stay_e4m3;
  product_columns = is_crowded() && group_columns > most_crowded_columns ? 2 * slab_columns : group_columns;

  // A box is whole groups of the swizzle's eight rows. A ring wraps at a place that only a launch knows.
  box_keys = modes.kv_layout == Layout::paged ? std::gcd(tile_keys, geometry.page_size) : tile_keys;
  caches_have_maps = config["tma_load"] != 0 && !modes.sparse && modes.kv_layout != Layout::ring && box_keys % 8 == 0 &&
                     !has_token_order(config);
  if (!caches_have_maps) box_keys = tile_keys;

  const int depth_slabs = slabs_of(geometry.head_dim) + slabs_of(geometry.pe_dim);
  const int key_slabs = keys_stay_e4m3 ? slabs_of(geometry.head_dim / 2) : depth_slabs;
  const int value_slabs = slabs_of(group_columns) * (is_wide ? 2 : 1);
  query_slot_bytes = depth_slabs * block_rows * slab_row_bytes;
  key_slot_bytes = std::max(key_slabs, modes.value_is_key ? value_slabs : 0) * tile_keys * slab_row_bytes;
  value_slot_bytes = modes.value_is_key ? 0 : value_slabs * tile_keys * slab_row_bytes;
  raw_value_bytes = values_stay_e4m3 ? tile_keys * slab_row_bytes : 0;
  if (values_stay_e4m3) value_slot_bytes = slabs_of(tile_keys / 2) * geometry.value_dim * slab_row_bytes;
  const int scorers = is_wide && !seesaws ? 1 : consumers;
  staging = Staging(request, config, {rows, tile_keys, 16, tile_keys, 4 * scorers, scorers, 128},
                    {keys_stay_e4m3, values_stay_e4m3});

  // Together they are what the block starts with: 168 for each of 384 threads, or 128 for each of 512.
  const int wanted = shares_registers() ? config["registers"] : usual_registers;
  producer_registers = !is_crowded() ? 3 * 168 - 2 * wanted : has_dequantiser() ? 40 : 32;
  dequantiser_registers = is_crowded() ? 72 : 168;
  consumer_registers = threads() == 256 ? 255 : !is_crowded() ? wanted : has_dequantiser() ? 200 : 160;
}

int WarpgroupBlocking::shared_bytes() const {
  const int mailbox = is_wide ? 128 * (tile_keys + (seesaws ? 16 : 8)) : 0;
  const int output = stages_output ? slabs_of(group_columns) * block_rows * slab_row_bytes : 0;
  return query_stages * query_slot_bytes + stages * (key_slot_bytes + value_slot_bytes) + 2 * raw_value_bytes +
         mailbox + output + staging.bytes();
}

int WarpgroupBlocking::matrix_registers() const {
  const int queries = holds_queries ? depth / (keys_stay_e4m3 ? 8 : 4) : 0;
  if (values_stay_e4m3) {
    const int second_product = group_columns / 2 + tile_keys / 8;
    return group_columns / 2 + queries +
           (overlaps_softmax ? tile_keys / 2 + second_product : std::max(tile_keys / 2, second_product));
  }
  return group_columns / 2 + tile_keys / 2 + (overlaps_softmax || seesaws ? tile_keys / 4 : 0) + queries;
}

}  // namespace attnjit::cuda
