#pragma once

#include "generator/cpu/products/panel.h"
#include "generator/kernel/tiling.h"
#include "generator/problem/gradients.h"

namespace attnjit::cpu {

/// What a config of the backward pass comes to.
struct BackwardBlocking {
  BackwardBlocking(const Request& request, const Config& config);

  RowTile tile;
  int tile_keys;
  int least_chunk;  ///< In tokens.
  const Products& products;
  RegisterBlock by_rows;      ///< Of the products that have query rows in the lanes.
  RegisterBlock by_elements;  ///< Of dK and dV, which have a head's elements in the lanes.
  int padded_rows;            ///< Of a tile, in whole panels.
};

}  // namespace attnjit::cpu
