#include "generator/cuda/wgmma_cost.h"

#include <algorithm>

#include "generator/gpu/attention.h"

namespace attnjit::cuda {
namespace {

constexpr double products_per_cycle = 2048;
constexpr double shared_bytes_per_cycle = 128;
constexpr double memory_bytes_per_cycle = 13;
constexpr double typical_keys = 2048;  ///< That a row of a prompt sees.

/// The cycles in which all consumers get through one tile of keys.
double tile_cycles(const Geometry& geometry, const WarpgroupBlocking& blocking) {
  constexpr double rows = WarpgroupBlocking::group_rows;
  constexpr double latencies = 350;
  const double keys = blocking.tile_keys;
  const double key_bytes = blocking.keys_stay_e4m3 ? 1 : 2;
  const double value_bytes = blocking.values_stay_e4m3 ? 1 : 2;
  const double operand_bytes = key_bytes * blocking.depth * (keys + (blocking.holds_queries ? 0 : rows));
  const double with_keys = std::max(rows * keys * blocking.depth / products_per_cycle * key_bytes / 2,
                                    operand_bytes / shared_bytes_per_cycle);
  const double with_values = rows * keys * geometry.value_dim / products_per_cycle * value_bytes / 2;
  const double softmax = (blocking.staging.leaves_terms() ? 24 : 6) * keys;
  const bool hides_softmax = blocking.overlaps_softmax || blocking.seesaws;
  const double one_consumer =
      latencies + with_keys + (hides_softmax ? std::max(softmax, with_values) : softmax + with_values);
  const double all_consumers = blocking.block_rows / rows * (std::max(with_keys + with_values, 4 * keys) + 60);
  const int dequantised_columns = (blocking.dequantises_k ? geometry.head_dim : 0) +
                                  (blocking.dequantises_v && blocking.value_slot_bytes > 0 ? geometry.value_dim : 0);
  const double dequantiser = dequantised_columns == 0 ? 0 : 4 * latencies + keys * dequantised_columns / 24;
  return std::max({one_consumer, all_consumers, dequantiser}) + 0.3 * std::min(one_consumer, all_consumers);
}

/// What the producer needs. Most is for the mask's test of a tile, which grows with the summaries that it reads.
class ProducerRegisters {
 public:
  explicit ProducerRegisters(const Problem& problem) {
    const Formulas& formulas = problem.definition->formulas;
    const std::vector<Expr> nodes = schedule({formulas.mask, formulas.score});
    reads_pairs_ = std::ranges::any_of(
        nodes, [](Expr node) { return node->op == Op::load && node.depends_on(uses(Var::k, Var::k_idx)); });
    is_plain_ =
        problem.modes().kv_layout == Layout::dense && problem.modes().q_layout == Layout::dense && nodes.size() <= 4;
  }

  int of(const WarpgroupBlocking& blocking) const {
    if (reads_pairs_) return 72;
    return is_plain_ && blocking.caches_have_maps && !blocking.values_stay_e4m3 ? 40 : 56;
  }

 private:
  bool reads_pairs_, is_plain_;
};

/// Such a config compiles, but spills.
bool is_short_of_registers(const Request& request, const WarpgroupBlocking& blocking) {
  const int other_registers = request.problem.definition->tensors.empty() ? 32 : 48;
  const int for_producer = request.analysis<ProducerRegisters>().of(blocking);
  const bool is_tight = blocking.consumers == 3 && (blocking.group_columns > 96 || !blocking.overlaps_softmax);
  return is_tight || (blocking.shares_registers() && blocking.producer_registers < for_producer) ||
         blocking.matrix_registers() + other_registers > blocking.consumer_registers;
}

}  // namespace

double wgmma_cost(const Request& request, const WarpgroupBlocking& blocking) {
  const Problem& problem = request.problem;
  const double unusual =
      blocking.shares_registers() && blocking.consumer_registers != WarpgroupBlocking::usual_registers ? 1.001 : 1;
  const double cycles =
      tile_cycles(problem.geometry, blocking) * (is_short_of_registers(request, blocking) ? 1.5 : unusual);
  if (gpu::has_one_token(request)) {
    const double tile_bytes = blocking.key_slot_bytes + blocking.value_slot_bytes;
    const double copying = tile_bytes / memory_bytes_per_cycle * (1 + 8192 / (blocking.stages * tile_bytes));
    return (std::max(cycles, copying) + 0.1 * std::min(cycles, copying)) / (blocking.rows.heads * blocking.tile_keys);
  }
  // Where a mask's edge crosses a tile, half of it is wasted on average.
  const bool is_masked = !problem.definition->formulas.mask.is(1);
  const double waste =
      1 + (is_masked ? 2 * blocking.tile_keys + blocking.rows.tokens : blocking.tile_keys / 2) / typical_keys / 2;
  const double exposed = 1 + (blocking.ping_pongs ? 0 : 0.02) + (blocking.stages_output ? 0 : 0.01) +
                         (blocking.query_stages > 1 ? 0 : 0.005);
  return cycles * waste * exposed / (blocking.rows.rows() * blocking.tile_keys);
}

}  // namespace attnjit::cuda
