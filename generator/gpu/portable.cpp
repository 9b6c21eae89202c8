#include "generator/gpu/portable.h"

#include <algorithm>

#include "support/arithmetic.h"
#include "support/errors.h"

namespace attnjit::gpu {
namespace {

constexpr int most_chunk_heads = 8;

Knob warps_knob() { return {"warps", {4, 8, 2}, 8}; }

int warp_rows(const Request& request, const Config& config) {
  return static_cast<int>(ceil_div(row_tile(request.problem, config["tile_q"]).rows(), config["warps"]));
}

int chunk_heads(const Geometry& geometry) { return largest_divisor(geometry.group(), most_chunk_heads); }

/// Those whose queries are in shared memory at a time.
int resident_heads(const Geometry& geometry, int room) {
  const int chunk = chunk_heads(geometry);
  return chunk * largest_divisor(geometry.group() / chunk, std::max(room / (chunk * query_bytes(geometry)), 1));
}

/// An indexer's shared memory for its ranks, and what that leaves for its queries.
struct RankMemory {
  RankMemory(const Request& request, int threads) {
    // No device holds as many ranks as this limit, which only keeps the sizes within an int.
    const int top_k = std::min(request.problem.geometry.top_k, 1 << 20);
    buffered = top_k + std::clamp(top_k, threads, 2048) + threads;
    bytes = 8 * (buffered + threads);
    room = std::min(32 << 10, request.target.shared_bytes - bytes - 2048);
  }

  int buffered = 0, bytes = 0, room = 0;
};

}  // namespace

std::vector<Knob> PortableFamily::knobs(const Request& request) const {
  std::vector<Knob> knobs = split_kv_knobs(request);
  knobs.insert(knobs.end(), {{"tile_q", {4, 8, 16, 32, 64}, 256}, {"warps", {4, 8}, 8}, {"slice", {64, 32, 128}, 256}});
  return knobs;
}

std::string PortableFamily::config_objection(const Request& request, const Config& config) const {
  constexpr int most_sums = 64;
  const int lanes = platform().warp_size;
  const int rows = warp_rows(request, config);
  if (config["slice"] % lanes != 0) return fmt::format("slice must be a multiple of {}", lanes);
  if (rows > 8 || rows * ceil_div(request.problem.geometry.value_dim, lanes) > most_sums)
    return "a warp's rows do not fit in its registers";
  return AttentionFamily::config_objection(request, config);
}

/// A multiprocessor's cycles for one row and one key.
double PortableFamily::cost(const Request& request, const Config& config) const {
  const Geometry& geometry = request.problem.geometry;
  const RowTile rows = shape(request, config).rows;
  const double elements = geometry.head_dim + geometry.pe_dim + geometry.value_dim;
  const double useful = request.phase == Phase::decode ? rows.heads : rows.rows();
  const double shared_loads = config["warps"] * (warp_rows(request, config) + 1.0);
  return elements / platform().warp_size * (shared_loads + 4) / useful + 1;
}

AttentionShape PortableFamily::shape(const Request& request, const Config& config) const {
  const int keys = platform().warp_size;
  const int rows = config["warps"] * warp_rows(request, config);
  return {row_tile(request.problem, config["tile_q"]), keys, keys * config["warps"],
          4 * keys * (config["slice"] + 1 + rows) + rows * query_bytes(request.problem.geometry)};
}

void PortableFamily::add_kernel(Source& source, const Request& /*request*/, const Config& config) const {
  source.add_constant("slice_width", config["slice"]);
  source.add_flag("shuffles_weights", false);
  source.include("gpu/attention/portable.h");
}

std::vector<Knob> SparsemaxFamily::knobs(const Request& /*request*/) const {
  std::vector<Knob> knobs = unsplit_knobs();
  knobs.insert(knobs.end(), {{"tile_q", {8, 4, 1}, most_chunk_heads}, warps_knob()});
  return knobs;
}

double SparsemaxFamily::cost(const Request& request, const Config& config) const {
  return 1 + 1.0 / shape(request, config).rows.heads;
}

AttentionShape SparsemaxFamily::shape(const Request& request, const Config& config) const {
  const Geometry& geometry = request.problem.geometry;
  const int heads = largest_divisor(geometry.group(), config["tile_q"]);
  const int threads = platform().warp_size * config["warps"];
  return {{1, heads}, threads, threads, heads * (query_bytes(geometry) + 4 * threads)};
}

void SparsemaxFamily::add_kernel(Source& source, const Request& request, const Config& config) const {
  for (const char* name : {"chunk_rows", "resident_rows"}) source.add_constant(name, shape(request, config).rows.heads);
  source.include("gpu/attention/sparsemax.h");
}

std::vector<Knob> IndexerFamily::knobs(const Request& request) const {
  std::vector<Knob> knobs = split_kv_knobs(request);
  knobs.front().swept.push_back(0);
  knobs.push_back(warps_knob());
  return knobs;
}

std::string IndexerFamily::config_objection(const Request& request, const Config& config) const {
  if (config["split"] > 0 && shape(request, config).tile_keys % request.problem.geometry.block != 0)
    return "keys are split only if a tile holds whole blocks";
  return AttentionFamily::config_objection(request, config);
}

double IndexerFamily::cost(const Request& /*request*/, const Config& config) const {
  return (config["split"] > 0 ? 10 : 20) + 0.1 / config["warps"];
}

AttentionShape IndexerFamily::shape(const Request& request, const Config& config) const {
  const Geometry& geometry = request.problem.geometry;
  const int threads = platform().warp_size * config["warps"];
  const RankMemory ranks(request, threads);
  return {.rows = {1, geometry.group()},
          .tile_keys = threads,
          .threads = threads,
          .shared_bytes = static_cast<int>(round_up(ranks.bytes + score_bytes(geometry, threads, ranks.room), 16)),
          .buffered_ranks = ranks.buffered};
}

std::int64_t IndexerFamily::score_bytes(const Geometry& geometry, int /*keys*/, int room) const {
  return std::int64_t{resident_heads(geometry, room)} * query_bytes(geometry);
}

void IndexerFamily::add_kernel(Source& source, const Request& request, const Config& config) const {
  const Geometry& geometry = request.problem.geometry;
  source.add_constant("chunk_rows", chunk_heads(geometry));
  source.add_constant("resident_rows",
                      resident_heads(geometry, RankMemory(request, shape(request, config).threads).room));
  source.include("gpu/kinds/indexer_f32.h");
}

}  // namespace attnjit::gpu
