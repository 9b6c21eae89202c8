#include <algorithm>

#include "generator/cuda/families.h"
#include "generator/cuda/tensor_cores.h"
#include "generator/cuda/tensor_maps.h"
#include "generator/cuda/wgmma_blocking.h"
#include "generator/cuda/wgmma_cost.h"
#include "generator/cuda/wgmma_instructions.h"
#include "generator/gpu/attention.h"
#include "generator/kernel/order_knobs.h"
#include "support/errors.h"

namespace attnjit::cuda {
namespace {

using Blocking = WarpgroupBlocking;

Knob switch_knob(std::string name, std::vector<int> swept) { return {std::move(name), std::move(swept), 1, 0}; }

void add_names(gpu::Source& source, const Request& request, const Config& config, const Blocking& blocking) {
  const Problem& problem = source.problem();
  const bool rereads_caches = request.phase == Phase::prefill || blocking.rows.heads < problem.geometry.group();
  source.add_constant("block_rows", blocking.block_rows);
  source.add_constant("group_columns", blocking.group_columns);
  source.add_constant("product_columns", blocking.product_columns);
  source.add_constant("box_keys", blocking.box_keys);
  source.add_constant("stages", blocking.stages);
  source.add_constant("query_stages", blocking.query_stages);
  source.add_constant("query_slot_bytes", blocking.query_slot_bytes);
  source.add_constant("key_slot_bytes", blocking.key_slot_bytes);
  source.add_constant("value_slot_bytes", blocking.value_slot_bytes);
  source.add_constant("raw_value_bytes", blocking.raw_value_bytes);
  source.add_constant("producer_registers", blocking.producer_registers);
  source.add_constant("dequantiser_registers", blocking.dequantiser_registers);
  source.add_constant("consumer_registers", blocking.consumer_registers);
  source.add_flag("caches_have_maps", blocking.caches_have_maps);
  source.add_flag("queries_in_registers", blocking.holds_queries);
  source.add_flag("overlaps_softmax", blocking.overlaps_softmax);
  source.add_flag("ping_pongs", blocking.ping_pongs);
  source.add_flag("seesaws", blocking.seesaws);
  source.add_flag("hints_l2", config["l2_hints"] != 0);
  source.add_flag("rereads_caches", rereads_caches);
  source.add_flag("stages_output", blocking.stages_output);
  source.add_flag("has_watchdog", config["watchdog"] != 0);
  source.add_size("cache_tokens", Size::extent(problem.index_of("k"), problem.operand("k").axis_of(Axis::Role::token)));
  const RowTile rows = blocking.rows;
  const int warp_heads = std::min(rows.heads, 16);
  // Queries that are rounded use no map, but theirs stays, so that the kernel always has its second parameter.
  add_tensor_maps(source, {{"q", true, rows.heads, rows.tokens},
                           {"q_pe", !converts_queries(problem), rows.heads, rows.tokens},
                           {"k", blocking.caches_have_maps && !blocking.dequantises_k, 1, blocking.box_keys},
                           {"k_pe", blocking.caches_have_maps && !converts_queries(problem), 1, blocking.box_keys},
                           {"v", blocking.caches_have_maps && !blocking.dequantises_v, 1, blocking.box_keys},
                           {"out", blocking.stages_output, warp_heads, 16 / warp_heads}});
  const bool has_blocks = is_block_format(problem.k_format) || is_block_format(problem.v_format);
  add_tensor_core_names(source, {.dequantise_batch = (blocking.consumers == 1 ? 32 : 16) / (has_blocks ? 4 : 1),
                                 .rescale_threshold = blocking.values_stay_e4m3 ? 0 : config["slack"],
                                 .keys_stay_e4m3 = blocking.keys_stay_e4m3,
                                 .values_stay_e4m3 = blocking.values_stay_e4m3,
                                 .staging = blocking.staging});
  std::set value_columns = {blocking.product_columns, blocking.group_columns - blocking.product_columns};
  value_columns.erase(0);
  const Format operands = problem.operand_format();
  source.include("cuda/fragments.cuh");
  source.add(wgmma_functions(blocking.keys_stay_e4m3 ? Format::e4m3 : operands, blocking.tile_keys,
                             blocking.values_stay_e4m3 ? Format::e4m3 : operands, value_columns));
}

class WgmmaFamily final : public gpu::AttentionFamily {
 public:
  explicit WgmmaFamily(bool is_wide) : AttentionFamily(cuda::platform()), is_wide_(is_wide) {}

  std::string_view name() const override { return is_wide_ ? "wgmma_wide" : "wgmma"; }

  std::string objection(const Request& request) const override {
    if (request.target.compute_capability != 90) return "it needs sm_90";
    if (std::string objection = one_pass_attention_objection(request.problem); !objection.empty()) return objection;
    if (std::string objection = tensor_core_objection(request); !objection.empty()) return objection;
    const int columns = request.problem.geometry.value_dim;
    if (!is_wide_) return columns > Blocking::most_group_columns ? "it needs values of up to 256 columns" : "";
    const bool fits = Blocking::most_group_columns < columns && columns <= 2 * Blocking::most_group_columns;
    return fits ? "" : "it needs values of more than 256 and up to 512 columns";
  }

  std::vector<Knob> knobs(const Request& request) const override {
    const Geometry& geometry = request.problem.geometry;
    const bool decode = gpu::has_one_token(request);
    std::vector<Knob> knobs = gpu::split_kv_knobs(request);
    std::ranges::sort(knobs.front().swept);  // A multiprocessor holds one block, so one split for each comes first.
    knobs.insert(knobs.end(), {switch_knob("persistent", {1}),
                               switch_knob("pack_heads", {1}),
                               switch_knob("tma_load", {1}),
                               switch_knob("watchdog", {1}),
                               switch_knob("l2_hints", decode ? std::vector{1, 0} : std::vector{1}),
                               {"registers", {Blocking::usual_registers, 216, 232}, 240, 208},
                               {"slack", {usual_rescale_threshold}, usual_rescale_threshold, 0}});
    add_tensor_core_knobs(request, knobs);
    if (is_wide_) {
      knobs.insert(knobs.end(),
                   {{"tile_k", {64, 48, 32, 16}, 128, 16}, {"stages", {2, 1, 3, 4}, 8}, switch_knob("turns", {1, 0})});
      return knobs;
    }
    const int columns = std::max(geometry.head_dim + geometry.pe_dim, geometry.value_dim);
    const std::vector<int> prefill_keys = columns <= 64    ? std::vector{128, 96, 192}
                                          : columns <= 128 ? std::vector{128, 96, 144, 176}
                                                           : std::vector{64, 32, 80, 96, 112};
    const bool one_warpgroup = decode && geometry.group() <= Blocking::group_rows;
    knobs.insert(knobs.end(),
                 {{"tile_q", one_warpgroup ? std::vector{64} : std::vector{128, 64, 192}, 192, 64},
                  {"tile_k", decode ? std::vector{64, 32, 128} : prefill_keys, 256, 16},
                  {"stages", decode ? std::vector{2, 3, 4} : std::vector{2, 3}, 8},
                  {"q_stages", decode || converts_queries(request.problem) ? std::vector{1} : std::vector{1, 2}, 2},
                  switch_knob("q_in_registers", decode ? std::vector{0} : std::vector{0, 1}),
                  switch_knob("overlap", decode ? std::vector{0} : std::vector{1, 0}),
                  switch_knob("turns", one_warpgroup ? std::vector{0} : std::vector{1, 0}),
                  switch_knob("tma_store", decode ? std::vector{0} : std::vector{1, 0})});
    return knobs;
  }

  std::string config_objection(const Request& request, const Config& config) const override {
    constexpr int least_other_registers = 24;
    const Problem& problem = request.problem;
    const Blocking blocking(request, config);
    if (blocking.block_rows % Blocking::group_rows != 0 || blocking.tile_keys % 16 != 0)
      return "tile_q must be a multiple of 64, and tile_k of 16";
    if (blocking.ping_pongs && blocking.consumers == 1) return "one warpgroup cannot take turns (ping-pong)";
    if (blocking.seesaws && (!problem.modes().value_is_key || blocking.has_dequantiser() || blocking.stages == 1))
      return "turns needs V = K, a cache that is not dequantised, and two stages";
    if (config["registers"] != Blocking::usual_registers &&
        (!blocking.shares_registers() || config["registers"] % 8 != 0))
      return "registers must be a multiple of 8, and needs two consumers and a cache that is not dequantised";
    if (blocking.stages == 1 && (problem.modes().value_is_key || blocking.has_dequantiser()) && !is_wide_)
      return "with V = K or a dequantised cache, it needs two stages";
    if (blocking.has_dequantiser() && blocking.consumers > 2)
      return "with a dequantised cache, tile_q can be 128 at most";
    if (blocking.stages_output && has_token_order(config)) return "tma_store needs the tokens in their natural order";
    if (blocking.stages_output && (!blocking.can_stage_output() || problem.out_format == Format::f32 ||
                                   problem.operand("out").stride_class != StrideClass::aligned)) {
      return "tma_store needs aligned rows of 16-bit output, and a tile's heads to divide 16 or be a multiple of it";
    }
    if (blocking.matrix_registers() + least_other_registers > blocking.consumer_registers ||
        (blocking.is_crowded() && blocking.tile_keys > Blocking::most_crowded_columns))
      return "a warpgroup's matrices do not fit in its registers";
    return AttentionFamily::config_objection(request, config);
  }

  double cost(const Request& request, const Config& config) const override {
    const Blocking blocking(request, config);
    return wgmma_cost(request, blocking) * ordered_share(config, blocking.rows, blocking.tile_keys);
  }

  bool needs_self_check() const override { return true; }

 private:
  gpu::AttentionShape shape(const Request& request, const Config& config) const override {
    const Blocking blocking(request, config);
    const bool is_persistent = config["persistent"] != 0;
    return {.rows = blocking.rows,
            .tile_keys = blocking.tile_keys,
            .threads = blocking.threads(),
            .shared_bytes = blocking.shared_bytes(),
            .most_blocks = is_persistent ? request.target.workers : 0,
            .draws_items = is_persistent};
  }

  void add_kernel(gpu::Source& source, const Request& request, const Config& config) const override {
    const Blocking blocking(request, config);
    add_names(source, request, config, blocking);
    source.include(fmt::format("cuda/sm90/{}.cuh", blocking.seesaws ? "wgmma_seesaw" : name()));
  }

  bool is_wide_;
};

}  // namespace

const Family& wgmma_family() {
  static const WgmmaFamily family(false);
  return family;
}

const Family& wide_wgmma_family() {
  static const WgmmaFamily family(true);
  return family;
}

}  // namespace attnjit::cuda
