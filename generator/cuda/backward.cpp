// The backward pass on tensor cores. Its costs follow the published rates of an A100 and an H100.

#include <algorithm>

#include "generator/cuda/families.h"
#include "generator/cuda/tensor_cores.h"
#include "generator/cuda/wgmma_instructions.h"
#include "generator/gpu/backward/family.h"
#include "support/arithmetic.h"

namespace attnjit::cuda {
namespace {

using gpu::Sweep;

constexpr int block_side = 16;  ///< Of the matrices that a warp multiplies.
constexpr int shared_bytes_per_cycle = 128;
constexpr int l2_bytes_per_cycle = 40;

/// A thread's registers for the matrices of 16 rows.
int matrix_registers(const Sweep& sweep) {
  return (sweep.summed_columns(block_side) + sweep.walked_tile * (sweep.differentiates() ? 2 : 1)) / 2;
}

/// Those for the rest: a little above what ptxas takes for the built-in specs.
int other_registers(const Sweep& sweep) { return sweep.survey->is_plain ? 36 : 48; }

/// The owned tile, and the walked ones with their statistics.
int tile_bytes(const Sweep& sweep, int stages) {
  return (sweep.owned_tile + stages * sweep.walked_tile) * sweep.packing.row_bytes() + stages * 8 * sweep.walked_tile;
}

/// For the instructions that turn S and dP into P and dS.
double pair_cycles(const Sweep& sweep) { return (sweep.survey->is_plain ? 10 : 24) / 128.0; }

double copy_cycles(const Sweep& sweep) {
  return 1.0 * sweep.packing.row_bytes() / sweep.owned_tile / l2_bytes_per_cycle;
}

class TensorCoreFamily : public gpu::BackwardFamily {
 public:
  TensorCoreFamily() : BackwardFamily(cuda::platform()) {}

  std::string objection(const Request& request) const override {
    const Problem& problem = request.problem;
    if (problem.operand_format() == Format::f16 && problem.out_format != Format::f16)
      return "it would round grad_out to f16, whose range is smaller";
    return operand_objection(request);
  }

 protected:
  gpu::Packing packing(const Problem& problem) const final {
    return {problem.geometry, problem.operand_format(), slab_columns, true};
  }
};

class MmaBackwardFamily final : public TensorCoreFamily {
 public:
  std::string_view name() const override { return "mma_backward"; }

  std::vector<Knob> knobs(const Request& /*request*/) const override {
    return with_tiles({128, 64, 32}, {64, 32, 16}, {{"warps", {8, 4}, 8}, {"stages", {2, 1}, 2}});
  }

 private:
  static constexpr int most_registers = 255;

  static int warps(const Sweep& sweep, const Config& config) {
    return std::min(config["warps"], sweep.owned_tile / block_side);
  }
  static int row_blocks(const Sweep& sweep, const Config& config) {
    return sweep.owned_tile / block_side / warps(sweep, config);
  }
  static int registers(const Sweep& sweep, const Config& config) {
    constexpr int for_copies = 24;
    return row_blocks(sweep, config) * (matrix_registers(sweep) + 4) + other_registers(sweep) + for_copies;
  }

  gpu::SweepBlock block(const Sweep& sweep, const Config& config) const override {
    const int threads = 32 * warps(sweep, config);
    return {threads, tile_bytes(sweep, config["stages"]) + sweep.strip_bytes(threads)};
  }

  std::string sweep_objection(const Sweep& sweep, const Config& config) const override {
    if (sweep.owned_tile % (block_side * warps(sweep, config)) != 0) return "warps must be a power of two";
    constexpr int tolerated_spills = 24;
    return registers(sweep, config) > most_registers + tolerated_spills
               ? "a warp's matrices do not fit in its registers"
               : "";
  }

  double cycles(const Request& request, const Sweep& sweep, const Config& config) const override {
    const gpu::SweepBlock needs = block(sweep, config);
    const int blocks =
        std::max(1, std::min(request.target.shared_bytes / (needs.shared_bytes + 1024),
                             65536 / (needs.threads * std::min(registers(sweep, config), most_registers))));
    const int columns = sweep.multiplied_columns(block_side);
    const double products = columns / 1024.0;
    const double loads = 2.0 *
                         (1.0 * columns / (block_side * row_blocks(sweep, config)) +
                          1.0 * (columns - sweep.summed_columns(block_side)) / sweep.walked_tile) /
                         shared_bytes_per_cycle;
    const double arithmetic = (std::max(products, loads) + 0.3 * std::min(products, loads) + pair_cycles(sweep)) *
                              (1 + 64.0 / (blocks * needs.threads));
    const double barrier = 100.0 / (sweep.owned_tile * sweep.walked_tile * blocks);
    const double exposed = config["stages"] == 1 ? 2.0 / blocks : 0.2;
    return (arithmetic + barrier + exposed * copy_cycles(sweep)) * (registers(sweep, config) > most_registers ? 2 : 1);
  }

  void add_kernel(gpu::Source& source, const Sweep& /*sweep*/, const Config& config) const override {
    add_operand_type(source);
    source.add_constant("stages", config["stages"]);
    source.include("cuda/sm80/backward.cuh");
  }
};

class WgmmaBackwardFamily final : public TensorCoreFamily {
 public:
  std::string_view name() const override { return "wgmma_backward"; }
  bool needs_self_check() const override { return true; }

  std::string objection(const Request& request) const override {
    if (request.target.compute_capability != 90) return "it needs sm_90";
    const gpu::Packing packed = packing(request.problem);
    if (std::max(packed.depth, packed.value_dim) > 256) return "it needs heads of up to 256 columns";
    return TensorCoreFamily::objection(request);
  }

  std::vector<Knob> knobs(const Request& /*request*/) const override {
    return with_tiles({128, 64}, {64, 128, 32},
                      {{"fused", {1, 0}, 1, 0}, {"stages", {2, 3, 1}, 4}, {"watchdog", {1}, 1, 0}});
  }

  std::string config_objection(const Request& request, const Config& config) const override {
    if (gpu::is_fused(config)) {
      if (request.batch_invariant) return "fused adds to dQ in any order, which deterministic mode forbids";
      if (request.analysis<gpu::BackwardSurvey>().has_score_terms)
        return "fused has no sweep along the keys, which the gradient of a tensor in the score needs";
      // Each of two warpgroups then has one 64x64 block of a tile's dQ.
      if (config["tile_k"] != 2 * group_rows ||
          config["walk_q"] * packing(request.problem).depth_slabs != 2 * group_rows || config["walk_q"] < group_rows)
        return "fused needs tile_k=128, and walk_q=128 for heads of up to 64 or walk_q=64 for heads of up to 128";
      if (config["tile_q"] != 2 * group_rows || config["walk_k"] != group_rows || config["passes"] != 1)
        return "fused needs tile_q=128, walk_k=64 and passes=1";
    }
    return BackwardFamily::config_objection(request, config);
  }

 private:
  static constexpr int group_rows = 64;
  static constexpr int group_threads = 128;

  static int consumers(const Sweep& sweep) { return sweep.owned_tile / group_rows; }
  /// With two consumers, these and the producer's are the 168 that each of 384 threads starts with.
  static int consumer_registers(const Sweep& sweep) {
    if (consumers(sweep) == 1) return 255;
    // The producer needs 40 to classify tiles by a grid of summaries.
    return matrix_registers(sweep) + other_registers(sweep) > 216 && !sweep.survey->reads_grids ? 240 : 232;
  }

  gpu::SweepBlock block(const Sweep& sweep, const Config& config) const override {
    const int threads = group_threads * consumers(sweep);
    const int for_queries = sweep.adds_queries ? 2 * 2 * sweep.owned_tile * sweep.walked_tile + threads * 32 * 4 : 0;
    const int bytes = tile_bytes(sweep, config["stages"]) + for_queries + sweep.strip_bytes(threads);
    return {threads + group_threads, bytes, group_threads};
  }

  std::string sweep_objection(const Sweep& sweep, const Config& /*config*/) const override {
    const bool fits = matrix_registers(sweep) + other_registers(sweep) <= consumer_registers(sweep);
    return fits ? "" : "a warpgroup's matrices do not fit in its registers";
  }

  double cycles(const Request& /*request*/, const Sweep& sweep, const Config& config) const override {
    const int columns = sweep.multiplied_columns(block_side);
    const double products = columns / 2048.0;
    const double loads =
        2.0 * (1.0 * columns / group_rows + 1.0 * (columns - sweep.summed_columns(block_side)) / sweep.walked_tile) /
        shared_bytes_per_cycle;
    // One warpgroup's products hide the other's arithmetic.
    const double exposed =
        (consumers(sweep) == 1 ? 1 : 0.3) * (pair_cycles(sweep) + 200.0 / (group_rows * sweep.walked_tile));
    const double copying = copy_cycles(sweep) * (config["stages"] == 1 ? 1.5 : 0.1) * (sweep.adds_queries ? 2 : 1);
    return std::max(products, loads) + exposed + copying + 1e-4 * config["stages"];
  }

  void add_kernel(gpu::Source& source, const Sweep& sweep, const Config& config) const override {
    const Format format = sweep.packing.format;
    add_operand_type(source);
    source.add_constant("stages", config["stages"]);
    source.add_constant("consumer_registers", consumer_registers(sweep));
    source.add_flag("has_watchdog", config["watchdog"] != 0);
    source.add_flag("adds_queries", sweep.adds_queries);
    source.include("cuda/fragments.cuh");
    const auto whole = [](int columns) { return static_cast<int>(round_up(columns, block_side)); };
    source.add(wgmma_functions(format, sweep.walked_tile, format,
                               {whole(sweep.packing.depth), whole(sweep.packing.value_dim)}));
    source.add(wgmma_atb_function(format, slab_columns));
    source.include("cuda/sm90/backward.cuh");
  }
};

}  // namespace

const Family& mma_backward_family() {
  static const MmaBackwardFamily family;
  return family;
}

const Family& wgmma_backward_family() {
  static const WgmmaBackwardFamily family;
  return family;
}

}  // namespace attnjit::cuda
