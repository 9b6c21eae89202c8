#include "generator/gpu/backward/portable.h"

#include <algorithm>

namespace attnjit::gpu {
namespace {

constexpr int row_threads = 8;  ///< So many share a row.
constexpr int line_bytes = 144;

int threads_of(const Sweep& sweep, const Config& config) {
  return std::min(32 * config["warps"], sweep.owned_tile * row_threads);
}

int thread_rows(const Sweep& sweep, const Config& config) {
  return sweep.owned_tile * row_threads / threads_of(sweep, config);
}

int matrix_registers(const Sweep& sweep, const Config& config) {
  const int columns = sweep.summed_columns(sweep.packing.slab_columns) + 2 * sweep.walked_tile;
  return thread_rows(sweep, config) * columns / row_threads;
}

}  // namespace

std::vector<Knob> PortableBackwardFamily::knobs(const Request& /*request*/) const {
  return with_tiles({32, 64, 16}, {32, 16}, {{"warps", {4, 2, 8}, 8}});
}

SweepBlock PortableBackwardFamily::block(const Sweep& sweep, const Config& config) const {
  const int threads = threads_of(sweep, config);
  return {threads, (sweep.owned_tile + sweep.walked_tile) * line_bytes + sweep.strip_bytes(threads)};
}

// One row is always taken, since nothing else could run so wide a head.
std::string PortableBackwardFamily::sweep_objection(const Sweep& sweep, const Config& config) const {
  constexpr int most_registers = 128;
  if (sweep.owned_tile * row_threads % threads_of(sweep, config) != 0) return "warps must be a power of two";
  const bool fits = thread_rows(sweep, config) == 1 || matrix_registers(sweep, config) <= most_registers;
  return fits ? "" : "a thread's sums do not fit in its registers";
}

/// Of a multiprocessor that does 128 multiply-adds, or reads 32 quads at a few addresses, in a cycle.
double PortableBackwardFamily::cycles(const Request& /*request*/, const Sweep& sweep, const Config& config) const {
  constexpr double free_registers = 96;
  const double rows = thread_rows(sweep, config);
  const double reads = (1 / rows + 1.0 * row_threads / sweep.walked_tile) * 2;
  const double staging = 12.0 / sweep.owned_tile + 6.0 / sweep.walked_tile;
  const double crowding = std::max(1.0, matrix_registers(sweep, config) / free_registers);
  return sweep.multiplied_columns(sweep.packing.slab_columns) * (1 + reads + staging) / 128 * crowding + 1;
}

void PortableBackwardFamily::add_kernel(Source& source, const Sweep& sweep, const Config& config) const {
  source.add_constant("rows_of_thread", thread_rows(sweep, config));
  source.include_common("backward/portable");
}

}  // namespace attnjit::gpu
