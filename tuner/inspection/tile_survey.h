#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "tuner/tile_map.h"

namespace attnjit {

/// How many tiles of a sequence are empty, partial and full, and where.
struct TileSurvey {
  struct Line {
    std::int64_t first_query;
    std::string marks;  ///< '.' for empty, '+' for partial and '#' for full.
  };

  std::vector<Line> lines{};
  std::int64_t rows_per_line = 1;  ///< Of tiles.
  std::int64_t columns_per_mark = 1;
  std::array<std::int64_t, 3> counts{};  ///< By `TileClass`.
  bool is_estimated = false;
  /// Of a sample of the partial tiles, some may hold no visible pair, where the analysis gave up.
  std::int64_t sampled = 0;
  std::int64_t sampled_empty = 0;
};

/// `all` is a sequence that has queries and keys, with the heads of one tile.
TileSurvey survey_tiles(TileMap& map, const Tile& all, const TileExtents& extents, bool is_sparse);

}  // namespace attnjit
