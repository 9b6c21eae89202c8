#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tuner/tile_map.h"

namespace attnjit {

/// A box of queries and keys, cut into cells that start at multiples of their size.
struct CellGrid {
  Tile box{};
  std::int64_t queries = 1;  ///< In a cell.
  std::int64_t keys = 1;

  std::int64_t rows() const { return box.q_hi / queries - box.q_lo / queries + 1; }
  std::int64_t columns() const { return box.k_hi / keys - box.k_lo / keys + 1; }
  /// The cells of one row from column `begin` to before `end`.
  Tile span(std::int64_t row, std::int64_t begin, std::int64_t end) const;
};

/// One view of a mask. Its size and the time to make it are bounded, however long the sequence.
struct MaskRaster {
  static constexpr int all_visible = 4;

  std::string title;
  CellGrid pairs{};
  /// Row-major, from 0 where no visible pair was found to `all_visible`. Exact where a cell is one pair.
  std::vector<std::uint8_t> shades{};
  CellGrid tiles{};                  ///< A cell may be several tiles.
  std::vector<TileClass> classes{};  ///< Row-major. Empty in a view without tiles.
  bool shows_each_tile = false;
};

/// The whole of `all` for one of its heads and, if that is too large to show each pair, a close-up of the mask's edge.
/// Under a token order, the mask in the tokens' own order comes first. `map` is of `host` and `extents`.
std::vector<MaskRaster> rasterise_mask(const HostBinding& host, TileMap& map, const Tile& all, std::int64_t head,
                                       const TileExtents& extents);

}  // namespace attnjit
