#include "generator/cpu/backward/blocking.h"

#include "generator/cpu/attention/queries.h"

namespace attnjit::cpu {
namespace {

RegisterBlock block_for_elements(const Request& request) {
  const Geometry& geometry = request.problem.geometry;
  const auto cost = [&](int vectors) {
    const RegisterBlock block(request.target, vectors);
    const std::int64_t columns = round_up(dot_length(geometry), block.rows) + round_up(geometry.value_dim, block.rows);
    return static_cast<double>(columns) * block.cycles_per_multiply_add();
  };
  return {request.target, std::ranges::min({1, 2, 3, 4}, {}, cost)};
}

}  // namespace

BackwardBlocking::BackwardBlocking(const Request& request, const Config& config)
    : tile(row_tile(request.problem, config["tile_q"])),
      tile_keys(config["tile_k"]),
      least_chunk(config["chunk"]),
      products(Products::of(config)),
      by_rows(request.target, config["panel"]),
      by_elements(block_for_elements(request)),
      padded_rows(static_cast<int>(round_up(tile.rows(), by_rows.rows))) {}

}  // namespace attnjit::cpu
