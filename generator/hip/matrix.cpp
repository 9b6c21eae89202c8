#include "generator/hip/matrix.h"

#include <algorithm>
#include <bit>

#include "generator/gpu/hooks.h"
#include "generator/gpu/warp_tiling.h"
#include "generator/hip/architectures.h"
#include "generator/kernel/order_knobs.h"
#include "support/arithmetic.h"
#include "support/errors.h"

namespace attnjit::hip {
namespace {

constexpr int block_side = 16;   ///< Of the matrices that an instruction multiplies.
constexpr int value_slab = 32;   ///< The columns of V that a warp takes together.
constexpr int loaded_slab = 64;  ///< The columns of a key that eight threads load.
constexpr int most_registers = 256;
constexpr int most_threads = 512;
constexpr int simds = 4;

bool flushes_weights(const Problem& problem, const MatrixUnit& unit) {
  return unit.flushes_subnormals && problem.operand_format() == Format::f16;
}

/// What follows from a config.
struct Blocking : gpu::WarpTiling {
  Blocking(const Request& request, const Config& config)
      : WarpTiling(config, block_side),
        problem(request.problem),
        geometry(problem.geometry),
        architecture(architecture_of(request.target)),
        unit(architecture.matrix_unit.value_or(MatrixUnit{})),
        slice(config["slice"]),
        stages(config["stages"]),
        holds_queries(config["q_in_registers"] != 0) {}

  int threads() const { return lanes * warps; }
  int slices() const {
    return ceil_div<int>(geometry.head_dim, slice) + ceil_div<int>(geometry.pe_dim, slice) +
           ceil_div<int>(geometry.value_dim, slice);
  }
  int key_width() const { return std::min(slice, round_up<int>(std::max(geometry.head_dim, geometry.pe_dim), span)); }
  int value_width() const { return std::min(slice, round_up<int>(geometry.value_dim, value_slab)); }
  int slabs() const { return ceil_div<int>(std::max(key_width(), value_width()), loaded_slab); }

  /// The consecutive keys that a thread loads. The more there are, the wider are its stores of Vᵀ.
  int run() const {
    const int of_slab = 8 * tile_keys / threads();
    return std::max(of_slab,
                    std::clamp(static_cast<int>(std::bit_floor(static_cast<unsigned>(of_slab * slabs()))), 2, 4));
  }
  /// The chunks of eight elements that a thread has in flight.
  int fetched_chunks() const {
    return run() * ceil_div<int>(slabs(), std::max(threads() * run() / (8 * tile_keys), 1));
  }

  int shared_bytes() const {
    const int padding = span / 2;
    const int slot = 2 * std::max(tile_keys * (key_width() + padding), value_width() * (tile_keys + padding));
    const int joining = key_warps > 1 ? 4 * warps * block_side * value_slab : 0;
    const int preparing = 4 * warps * (geometry.head_dim + geometry.pe_dim);
    return round_up<int>(std::max({stages * slot, joining, preparing}), 16) + 4 * tile_keys +
           (holds_queries ? 16 : 2 * block_rows * depth);
  }

  /// Roughly what the compiler takes.
  int registers() const {
    const int fragment = std::max(unit.operand_elements / 2, 4);
    const int queries = holds_queries ? depth / span * fragment : 0;
    const int sums = block_side * (warp_keys + warp_columns) / lanes;
    const bool has_f32 = problem.k_format == Format::f32 || problem.v_format == Format::f32;
    const int others =
        36 + 4 * run() + 2 * fragment + 8 * warp_keys / span + (holds_queries ? 0 : 12) + (key_warps > 1 ? 6 : 0);
    return row_blocks * (queries + sums + warp_keys / span * fragment / 2) + fetched_chunks() * (has_f32 ? 8 : 4) +
           others;
  }

  /// On one multiprocessor.
  int resident_blocks() const {
    const int by_registers = architecture.simd_registers / registers() * simds / warps;
    return std::max(std::min(1024 * architecture.multiprocessor_shared_kib / shared_bytes(), by_registers), 1);
  }

  const Problem& problem;
  const Geometry& geometry;
  const Architecture& architecture;
  MatrixUnit unit;
  int slice, stages;
  bool holds_queries;
  int lanes = architecture.warp_size;
  int span = lanes / 2;  ///< See templates/hip/matrix_unit.h.
  RowTile rows = row_tile(problem, block_rows);
  int depth = round_up<int>(geometry.head_dim, span) + round_up<int>(geometry.pe_dim, span);
  int warp_keys = tile_keys / key_warps;
  int warp_columns = value_slab * ceil_div<int>(ceil_div<int>(geometry.value_dim, value_slab), column_warps);
};

}  // namespace

std::string MatrixFamily::objection(const Request& request) const {
  if (std::string objection = AttentionFamily::objection(request); !objection.empty()) return objection;
  const Problem& problem = request.problem;
  const std::optional<MatrixUnit>& unit = architecture_of(request.target).matrix_unit;
  if (!unit) return "it needs the matrix units of gfx90a, gfx1100 or later";
  if (problem.operand_format() == Format::f32) return "it needs one of q, k and v in 16 bits or fewer";
  // Only a softmax bounds the weights, so that they can be scaled.
  if (flushes_weights(problem, *unit) && problem.modes().normalize != Normalize::softmax)
    return "without a softmax, this GPU's matrix units would lose small weights in f16";
  return {};
}

std::vector<Knob> MatrixFamily::knobs(const Request& request) const {
  constexpr int usual_rows = 128;
  const Geometry& geometry = request.problem.geometry;
  const bool decode = gpu::has_one_token(request);
  std::vector<int> tile_rows = {16};
  for (const int rows : {32, 64, 128, 256}) {
    if (!decode || rows / 2 < geometry.group()) tile_rows.push_back(rows);
  }
  if (!decode && geometry.head_dim + geometry.value_dim <= 256)
    tile_rows.erase(tile_rows.begin(), tile_rows.begin() + 2);
  const int widest = std::max(geometry.head_dim, geometry.value_dim);
  std::vector<Knob> knobs = gpu::split_kv_knobs(request);
  knobs.insert(knobs.end(), {{"tile_q", tile_rows, 256, block_side},
                             {"tile_k", {64, 32, 128}, 256, block_side},
                             {"warps", {4, 8}, most_threads / platform().warp_size},
                             {"column_warps", geometry.value_dim > 128 ? std::vector{1, 2, 4} : std::vector{1}, 8},
                             {"slice",
                              widest > 128  ? std::vector{128, 64, 256}
                              : widest > 64 ? std::vector{128, 64}
                                            : std::vector{64},
                              512, loaded_slab},
                             {"stages", {2, 1}, 2},
                             {"q_in_registers", {1, 0}, 1, 0}});
  std::ranges::copy(order_knobs(request, usual_rows), std::back_inserter(knobs));
  return knobs;
}

std::string MatrixFamily::config_objection(const Request& request, const Config& config) const {
  std::string uneven = power_of_two_objection(config, {"tile_q", "tile_k", "warps", "column_warps", "slice"});
  if (!uneven.empty()) return uneven;
  const Blocking blocking(request, config);
  if (blocking.column_warps > blocking.warps || blocking.column_warps * value_slab > blocking.slice)
    return "column_warps must divide the warps, and leave each 32 columns of a slice";
  if (blocking.warp_keys < blocking.span)
    return fmt::format("each of the warps that divide tile_k needs {} keys", blocking.span);
  if (blocking.run() > 8) return "tile_k must be at most the number of threads";
  if (blocking.registers() > most_registers) return "a warp's matrices do not fit in its registers";
  return AttentionFamily::config_objection(request, config);
}

/// A multiprocessor's cycles for one row and one key, from AMD's published rates. No timing has checked it.
double MatrixFamily::cost(const Request& request, const Config& config) const {
  const Blocking blocking(request, config);
  const Problem& problem = request.problem;
  const Geometry& geometry = problem.geometry;
  const int blocks = blocking.resident_blocks();
  const double operands = 1.0 * blocking.warp_keys * (blocking.depth + blocking.warp_columns) / block_side / block_side;
  const double products = blocking.warps * blocking.row_blocks * operands * blocking.unit.cycles;
  const double softmax = blocking.warps * blocking.row_blocks * block_side * blocking.warp_keys / 8.0;
  // Shared memory gives 128 bytes in a cycle, and takes half as many.
  const double query_operands = blocking.holds_queries ? 0 : 1.0 * blocking.row_blocks * blocking.depth / block_side;
  const double shared = 4 * blocking.warps * (operands + query_operands) +
                        blocking.tile_keys * (blocking.depth + geometry.value_dim) / 32.0;
  const double barriers = 40.0 * blocking.slices() * (blocking.stages == 1 ? 2 : 1) / blocks;
  const double arithmetic = (std::max(products + softmax, shared) + 0.3 * std::min(products + softmax, shared)) *
                                (1 + 2.0 / (blocks * blocking.warps)) +
                            barriers;

  // Decoding reads from memory, and prefill mostly from the caches. Either needs enough bytes in flight.
  const bool decode = gpu::has_one_token(request);
  const double tile_bytes = 1.0 * blocking.tile_keys *
                            (stored_bytes(problem.k_format, geometry.head_dim) + 2 * geometry.pe_dim +
                             stored_bytes(problem.v_format, geometry.value_dim));
  const double in_flight = blocks * tile_bytes / blocking.slices();
  const double loading = tile_bytes / (decode ? 8 : 24) * (1 + 8192 / in_flight);
  const double useful_rows = decode ? blocking.rows.heads : blocking.rows.rows();
  const int margin = problem.definition->tensors.empty() ? 20 : 28;  // With it, the built-in specs do not spill.
  const double spilling = blocking.registers() + margin > most_registers ? 2 : 1;
  constexpr double against_portable = 1.0 / 16;  // Its estimate leaves memory out.
  return (std::max(arithmetic, loading) + 0.2 * std::min(arithmetic, loading)) * spilling * against_portable *
         ordered_share(config, blocking.rows, blocking.tile_keys) / (useful_rows * blocking.tile_keys);
}

gpu::AttentionShape MatrixFamily::shape(const Request& request, const Config& config) const {
  const Blocking blocking(request, config);
  return {blocking.rows, blocking.tile_keys, blocking.threads(), blocking.shared_bytes()};
}

void MatrixFamily::add_kernel(gpu::Source& source, const Request& request, const Config& config) const {
  const Blocking blocking(request, config);
  const MatrixUnit& unit = blocking.unit;
  const Format format = request.problem.operand_format();
  source.add(fmt::format("#define MATRIX_PRODUCT(a, b, sums) __builtin_amdgcn_{}(a, b, sums{})\n",
                         format == Format::f16 ? unit.f16 : unit.bf16, unit.modifiers));
  source.add_format("operand", format);
  source.add_constant("operand_elements", unit.operand_elements);
  source.add_constant("sum_group_stride", unit.group_stride);
  source.add_constant("sum_element_stride", unit.element_stride);
  source.add_flag("flushes_weights", flushes_weights(request.problem, unit));
  source.add_constant("block_rows", blocking.block_rows);
  source.add_constant("key_warps", blocking.key_warps);
  source.add_constant("column_warps", blocking.column_warps);
  source.add_constant("slice_columns", blocking.slice);
  source.add_constant("stages", blocking.stages);
  source.add_constant("run_keys", blocking.run());
  source.add_flag("queries_in_registers", blocking.holds_queries);
  gpu::add_logit_hooks(source);
  source.include("hip/matrix.h");
}

}  // namespace attnjit::hip
