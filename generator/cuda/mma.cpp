#include <algorithm>
#include <cmath>

#include "generator/cuda/families.h"
#include "generator/cuda/tensor_cores.h"
#include "generator/gpu/attention.h"
#include "generator/gpu/warp_tiling.h"
#include "generator/kernel/order_knobs.h"
#include "support/arithmetic.h"
#include "support/errors.h"

namespace attnjit::cuda {
namespace {

constexpr int block_side = 16;  ///< Of the matrices that a warp multiplies.
constexpr int registers_per_multiprocessor = 65536;
constexpr int most_registers = 255;

/// What follows from a config.
struct Blocking : gpu::WarpTiling {
  Blocking(const Request& request, const Config& config)
      : WarpTiling(config, block_side),
        geometry(request.problem.geometry),
        stages(config["stages"]),
        occupancy(config["occupancy"]),
        holds_queries(config["q_in_registers"] != 0),
        value_is_key(request.problem.modes().value_is_key),
        rows(row_tile(request.problem, geometry.group(), block_rows)),
        depth(round_up<int>(geometry.head_dim + geometry.pe_dim, block_side)),
        key_slice(std::min(round_up<int>(depth, slab_columns), value_is_key ? int32_max : config["k_slice"])),
        value_slice(std::min(round_up<int>(geometry.value_dim, slab_columns), config["v_slice"])),
        key_blocks(tile_keys / block_side / key_warps),
        column_blocks(ceil_div<int>(geometry.value_dim, block_side * column_warps)),
        raw(config.values().contains("raw") && config["raw"] != 0 ? foldable_scales(request.problem) : FoldedScales()),
        staging(request, config, {rows, tile_keys, row_blocks * block_side, key_blocks * block_side, warps}, raw),
        key_pitch(pitch_of(raw.keys, request.problem.k_format, key_slice)),
        value_pitch(value_is_key ? 0 : pitch_of(raw.values, request.problem.v_format, value_slice)) {}

  /// The bytes of a row of a slice. A raw one has an odd number of chunks, so that eight rows meet each bank once.
  static int pitch_of(bool is_raw, Format format, int columns) {
    return is_raw ? static_cast<int>(ceil_div(stored_bytes(format, columns), 16) | 1) * 16 : 2 * columns;
  }

  int slot_bytes() const { return tile_keys * std::max(key_pitch, value_pitch); }
  int slices() const {
    return static_cast<int>(value_is_key ? 1 : ceil_div(depth, key_slice) + ceil_div(geometry.value_dim, value_slice));
  }

  int shared_bytes() const {
    const int joining = (warps - warps / key_warps) * 32 * 2 * row_blocks * (2 + 4 * column_blocks) * 4;
    return std::max(2 * block_rows * round_up<int>(depth, slab_columns) + stages * slot_bytes() + staging.bytes(),
                    joining);
  }

  /// Those that hold matrices.
  int matrix_registers() const {
    return row_blocks * (8 * column_blocks + 8 * key_blocks + (holds_queries ? depth / 4 : 0));
  }
  int register_limit() const {
    return std::min(most_registers, registers_per_multiprocessor / (occupancy * warps * 32));
  }

  Geometry geometry;
  int stages, occupancy;
  bool holds_queries, value_is_key;
  RowTile rows;
  int depth, key_slice, value_slice;
  int key_blocks, column_blocks;
  FoldedScales raw;  ///< The caches that are copied as they are stored, and converted in registers.
  Staging staging;
  int key_pitch, value_pitch;
};

struct HookSurvey {
  explicit HookSurvey(const Problem& problem) {
    const Formulas& formulas = problem.definition->formulas;
    const auto divides = [](Expr node) { return node->op == Op::floor_div || node->op == Op::mod; };
    needs_registers = !problem.definition->tensors.empty() || !formulas.score.is(Var::s) ||
                      std::ranges::any_of(schedule({formulas.mask, formulas.scale}), divides);
  }

  bool needs_registers;
};

/// Slice widths that differ for a row of `columns`, widest first.
std::vector<int> slice_widths(int columns) {
  std::vector<int> widths = {round_up<int>(columns, slab_columns)};
  for (const int narrower : {256, 128}) {
    if (narrower < widths.front()) widths.push_back(narrower);
  }
  return widths;
}

class MmaFamily final : public gpu::AttentionFamily {
 public:
  MmaFamily() : AttentionFamily(cuda::platform()) {}

  std::string_view name() const override { return "mma"; }

  std::string objection(const Request& request) const override {
    const std::string objection = one_pass_attention_objection(request.problem);
    return objection.empty() ? tensor_core_objection(request) : objection;
  }

  std::vector<Knob> knobs(const Request& request) const override {
    const Geometry& geometry = request.problem.geometry;
    const bool decode = gpu::has_one_token(request);
    const bool shared = request.problem.modes().value_is_key;
    const std::vector<int> key_slices = slice_widths(geometry.head_dim + geometry.pe_dim);
    const std::vector<int> value_slices = slice_widths(geometry.value_dim);
    std::vector<int> tile_rows = {16};
    for (const int rows : {32, 64, 128}) {
      if (!decode || rows / 2 < geometry.group()) tile_rows.push_back(rows);
    }
    if (!decode && geometry.head_dim + geometry.value_dim <= 512)
      tile_rows.erase(tile_rows.begin(), tile_rows.begin() + (request.target.compute_capability < 80 ? 1 : 2));
    const bool wide = geometry.head_dim > 128 || geometry.value_dim > 128;
    std::vector<Knob> knobs = gpu::split_kv_knobs(request);
    knobs.insert(knobs.end(), {{"tile_q", tile_rows, 256},
                               {"tile_k", wide ? std::vector{16, 32, 64} : std::vector{32, 48, 64, 128}, 256},
                               {"warps", {4, 8}, 16},
                               {"column_warps", geometry.value_dim > 256 ? std::vector{2, 4} : std::vector{1}, 4},
                               {"stages", {2, 3, 4}, 8, 2},
                               {"q_in_registers", wide ? std::vector{0} : std::vector{0, 1}, 1, 0},
                               {"k_slice", shared ? std::vector{key_slices.front()} : key_slices, 2048},
                               {"v_slice", shared ? std::vector{value_slices.front()} : value_slices, 1024},
                               {"occupancy", wide ? std::vector{1} : std::vector{1, 3}, 8}});
    // Each warp of rows would convert the same bytes again.
    if (const FoldedScales raw = foldable_scales(request.problem); raw.keys || raw.values)
      knobs.push_back({"raw", decode ? std::vector{1, 0} : std::vector{0}, 1, 0});
    add_tensor_core_knobs(request, knobs);
    return knobs;
  }

  std::string config_objection(const Request& request, const Config& config) const override {
    constexpr int least_other_registers = 48;
    const Blocking blocking(request, config);
    if (blocking.key_slice % slab_columns != 0 || blocking.value_slice % slab_columns != 0)
      return "k_slice and v_slice must be multiples of 64";
    if (blocking.column_warps == 3 ||
        blocking.row_warps * blocking.key_warps * blocking.column_warps != blocking.warps ||
        blocking.row_blocks * blocking.row_warps * block_side != blocking.block_rows ||
        blocking.key_blocks * blocking.key_warps * block_side != blocking.tile_keys) {
      return "the warps must divide tile_q and tile_k into blocks of 16";
    }
    if (blocking.matrix_registers() + least_other_registers > blocking.register_limit())
      return "a warp's matrices do not fit in its registers";
    if (blocking.occupancy > 1 && blocking.occupancy * blocking.shared_bytes() > request.target.shared_bytes)
      return "that many blocks do not fit in shared memory";
    return AttentionFamily::config_objection(request, config);
  }

  /// A multiprocessor's cycles for one row and one key, from the published rates of an A100.
  double cost(const Request& request, const Config& config) const override {
    const Blocking blocking(request, config);
    const int registers = blocking.matrix_registers() + other_registers(request, blocking);
    const int blocks =
        std::max(1, std::min(request.target.shared_bytes / blocking.shared_bytes(),
                             registers_per_multiprocessor /
                                 (blocking.warps * 32 * std::min(registers, blocking.register_limit()))));
    const double depth_blocks = static_cast<double>(blocking.depth) / block_side;
    const double right_loads = blocking.key_blocks * (depth_blocks + blocking.column_blocks);
    const double products = blocking.warps * 4 * blocking.row_blocks * right_loads;
    const double shared_loads =
        blocking.warps * 4 * (right_loads + (blocking.holds_queries ? 0 : blocking.row_blocks * depth_blocks));
    const double barriers = 60.0 * (blocking.slices() + blocking.row_blocks) / blocks;
    constexpr double cycles_per_raw_block = 5;
    const double converting =
        cycles_per_raw_block * blocking.warps * blocking.key_blocks *
        ((blocking.raw.keys ? depth_blocks : 0) + (blocking.raw.values ? blocking.column_blocks : 0));
    const double arithmetic = (std::max(products, shared_loads) + 0.3 * std::min(products, shared_loads) + converting) *
                                  (1 + 2.0 / (blocks * blocking.warps)) * (blocking.staging.leaves_terms() ? 2 : 1) +
                              barriers;

    // Decoding reads from memory, and prefill mostly from the L2 cache. Either needs enough bytes in flight.
    const Problem& problem = request.problem;
    const bool decode = gpu::has_one_token(request);
    const int value_dim = blocking.value_is_key ? 0 : blocking.geometry.value_dim;
    const double tile_bytes =
        1.0 * blocking.tile_keys *
        ((blocking.raw.keys ? stored_bytes(problem.k_format, blocking.depth) : 2 * blocking.depth) +
         (blocking.raw.values ? stored_bytes(problem.v_format, value_dim) : 2 * value_dim));
    // A block waits for a slice that it dequantises, so further stages hold nothing.
    const bool waits =
        (dequantises_keys(problem) && !blocking.raw.keys) || (dequantises_values(problem) && !blocking.raw.values);
    const double in_flight = blocks * (waits ? 0.25 : blocking.stages - 1) * tile_bytes / blocking.slices();
    const double copying = tile_bytes / (decode ? 12 : 40) * (1 + 8192 / in_flight);
    const double useful_rows = decode ? blocking.rows.heads : blocking.rows.rows();
    const double spilling = registers > blocking.register_limit() ? 2 : 1;
    return (std::max(arithmetic, copying) + 0.2 * std::min(arithmetic, copying)) * spilling *
           ordered_share(config, blocking.rows, blocking.tile_keys) / (useful_rows * blocking.tile_keys);
  }

 private:
  gpu::AttentionShape shape(const Request& request, const Config& config) const override {
    const Blocking blocking(request, config);
    return {blocking.rows, blocking.tile_keys, 32 * blocking.warps, blocking.shared_bytes()};
  }

  void add_kernel(gpu::Source& source, const Request& request, const Config& config) const override {
    const Blocking blocking(request, config);
    source.add_constant("block_rows", blocking.block_rows);
    source.add_constant("key_warps", blocking.key_warps);
    source.add_constant("column_warps", blocking.column_warps);
    source.add_constant("stages", blocking.stages);
    source.add_constant("key_slice", blocking.key_slice);
    source.add_constant("value_slice", blocking.value_slice);
    source.add_constant("occupancy", blocking.occupancy);
    source.add_flag("queries_in_registers", blocking.holds_queries);
    source.add_constant("slot_bytes", blocking.slot_bytes());
    source.add_constant("raw_key_pitch", blocking.raw.keys ? blocking.key_pitch : 0);
    source.add_constant("raw_value_pitch", blocking.raw.values ? blocking.value_pitch : 0);
    add_tensor_core_names(source,
                          {.dequantise_batch = blocking.matrix_registers() < 96 ? 16 : 8, .staging = blocking.staging});
    source.include("cuda/sm80/mma.cuh");
  }

  /// For addresses, rows and the walk over the tiles: a little above what ptxas takes for the built-in specs.
  static int other_registers(const Request& request, const Blocking& blocking) {
    const Problem& problem = request.problem;
    const int margin = request.target.compute_capability / 10 == 10 ? 4 : 0;  // For sm_100, it spills a little sooner.
    const int passes = blocking.tile_keys / (4 * blocking.warps);
    const bool has_more =
        (dequantises_keys(problem) && !blocking.raw.keys) || request.analysis<HookSurvey>().needs_registers;
    return 56 + margin + 8 * blocking.row_blocks + 2 * passes + (blocking.holds_queries ? 20 : 0) + (has_more ? 8 : 0);
  }
};

}  // namespace

const Family& mma_family() {
  static const MmaFamily family;
  return family;
}

}  // namespace attnjit::cuda
