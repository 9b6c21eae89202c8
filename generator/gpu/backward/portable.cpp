#include "generator/gpu/backward/portable.h"

#include <algorithm>

namespace attnjit::gpu {
namespace {

constexpr int row_threads = 8;  ///< So many share a row.
constexpr int line_bytes = 144;

/// How a block's threads share its rows.
struct Threads {
  Threads(const Platform& platform, const Sweep& sweep, const Config& config)
      : count(std::min(platform.warp_size * config["warps"], sweep.owned_tile * row_threads)),
        rows(sweep.owned_tile * row_threads / count),
        matrix_registers(rows * (sweep.summed_columns(sweep.packing.slab_columns) + 2 * sweep.walked_tile) /
                         row_threads) {}

  int count;
  int rows, matrix_registers;  ///< Of each.
};

}  // namespace

std::vector<Knob> PortableBackwardFamily::knobs(const Request& /*request*/) const {
  return with_tiles({32, 64, 16}, {32, 16}, {{"warps", {4, 2, 8}, 8}});
}

SweepBlock PortableBackwardFamily::block(const Sweep& sweep, const Config& config) const {
  const int threads = Threads(platform(), sweep, config).count;
  return {threads, (sweep.owned_tile + sweep.walked_tile) * line_bytes + sweep.strip_bytes(threads)};
}

// One row is always taken, since nothing else could run so wide a head.
std::string PortableBackwardFamily::sweep_objection(const Sweep& sweep, const Config& config) const {
  constexpr int most_registers = 128;
  const Threads threads(platform(), sweep, config);
  if (sweep.owned_tile * row_threads % threads.count != 0) return "warps must be a power of two";
  const bool fits = threads.rows == 1 || threads.matrix_registers <= most_registers;
  return fits ? "" : "a thread's sums do not fit in its registers";
}

/// Of a multiprocessor that does 128 multiply-adds, or reads 32 quads at a few addresses, in a cycle.
double PortableBackwardFamily::cycles(const Request& /*request*/, const Sweep& sweep, const Config& config) const {
  constexpr double free_registers = 96;
  const Threads threads(platform(), sweep, config);
  const double reads = (1.0 / threads.rows + 1.0 * row_threads / sweep.walked_tile) * 2;
  const double staging = 12.0 / sweep.owned_tile + 6.0 / sweep.walked_tile;
  const double crowding = std::max(1.0, threads.matrix_registers / free_registers);
  return sweep.multiplied_columns(sweep.packing.slab_columns) * (1 + reads + staging) / 128 * crowding + 1;
}

void PortableBackwardFamily::add_kernel(Source& source, const Sweep& sweep, const Config& config) const {
  source.add_constant("rows_of_thread", Threads(platform(), sweep, config).rows);
  source.include_common("backward/portable");
}

}  // namespace attnjit::gpu
