#pragma once

#include <algorithm>

#include "generator/kernel/config.h"

namespace attnjit::gpu {

/// How a block's warps share a tile on matrix units. Warps that the rows and columns leave over divide the keys.
struct WarpTiling {
  /// `block_side` is that of the matrices that a warp multiplies.
  WarpTiling(const Config& config, int block_side)
      : block_rows(config["tile_q"]),
        tile_keys(config["tile_k"]),
        warps(config["warps"]),
        column_warps(config["column_warps"]),
        row_warps(std::max(std::min(warps / column_warps, block_rows / block_side), 1)),
        key_warps(std::max(warps / column_warps / row_warps, 1)),
        row_blocks(block_rows / block_side / row_warps) {}

  int block_rows, tile_keys;
  int warps, column_warps, row_warps, key_warps;
  int row_blocks;  ///< Of each warp.
};

}  // namespace attnjit::gpu
