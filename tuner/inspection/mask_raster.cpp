#include "tuner/inspection/mask_raster.h"

#include <algorithm>
#include <array>
#include <random>

#include "support/arithmetic.h"

namespace attnjit {
namespace {

constexpr std::int64_t most_exact = 384;  ///< Tokens along an axis.
constexpr std::int64_t most_cells = 192;

std::int64_t queries_of(const Tile& box) { return box.q_hi - box.q_lo + 1; }
std::int64_t keys_of(const Tile& box) { return box.k_hi - box.k_lo + 1; }

/// Along the longer side, the later half first.
std::array<Tile, 2> halves_of(const Tile& box) {
  const auto [lo, hi] =
      queries_of(box) >= keys_of(box) ? std::pair(&Tile::q_lo, &Tile::q_hi) : std::pair(&Tile::k_lo, &Tile::k_hi);
  std::array halves = {box, box};
  halves[1].*hi = (box.*lo + box.*hi) / 2;
  halves[0].*lo = halves[1].*hi + 1;
  return halves;
}

class Rasteriser {
 public:
  Rasteriser(TileMap& map, std::int64_t head, bool is_sparse) : map_(map), head_(head), is_sparse_(is_sparse) {}

  MaskRaster mask(std::string title, const Tile& box) {
    const auto cell = [](std::int64_t tokens) { return tokens <= most_exact ? 1 : ceil_div(tokens, most_cells); };
    MaskRaster raster{std::move(title), {of_head(box), cell(queries_of(box)), cell(keys_of(box))}};
    const CellGrid& grid = raster.pairs;
    for (std::int64_t row = 0; row < grid.rows(); ++row) {
      tests_left_in_row_ = most_tests_in_row;
      std::vector<TileClass> classes;
      classify(grid, row, 0, grid.columns(), 1, classes);
      for (std::int64_t column = 0; const TileClass found : classes) {
        const Tile part = affordable(grid.span(row, column, column + 1), 1);
        raster.shades.push_back(static_cast<std::uint8_t>(shade(part, found)));
        ++column;
      }
    }
    return raster;
  }

  /// Tiles keep their whole extent within `all`, also where the view cuts them.
  MaskRaster mask_and_tiles(std::string title, const Tile& box, const Tile& all, const TileExtents& extents) {
    MaskRaster raster = mask(std::move(title), box);
    const auto cell = [](std::int64_t tokens, int tile) { return tile * ceil_div(ceil_div(tokens, tile), most_cells); };
    CellGrid& grid = raster.tiles = {all, cell(queries_of(box), extents.queries), cell(keys_of(box), extents.keys)};
    grid.box.q_lo = std::max(all.q_lo, box.q_lo / grid.queries * grid.queries);
    grid.box.q_hi = std::min(all.q_hi, round_up(box.q_hi + 1, grid.queries) - 1);
    grid.box.k_lo = std::max(all.k_lo, box.k_lo / grid.keys * grid.keys);
    grid.box.k_hi = std::min(all.k_hi, round_up(box.k_hi + 1, grid.keys) - 1);
    raster.shows_each_tile = grid.queries == extents.queries && grid.keys == extents.keys;
    for (std::int64_t row = 0; row < grid.rows(); ++row)
      classify(grid, row, 0, grid.columns(), extents.queries, raster.classes);
    return raster;
  }

  /// A box of `most_cells` a side, where visible and hidden pairs meet if the analysis finds such a place.
  Tile edge_of(const Tile& all) {
    Tile box = of_head(all);
    if (is_sparse_) box.q_lo = box.q_hi;
    while (std::max(queries_of(box), keys_of(box)) > most_cells / 2) {
      const std::array halves = halves_of(box);
      const auto* partial =
          std::ranges::find(halves, TileClass::partial, [&](auto& half) { return map_.classify(half); });
      if (partial == halves.end()) break;
      box = *partial;
    }
    const auto around = [](std::int64_t middle, std::int64_t lo, std::int64_t hi) {
      const std::int64_t first = std::max(lo, std::min(middle - most_cells / 2, hi + 1 - most_cells));
      return std::pair(first, std::min(hi, first + most_cells - 1));
    };
    std::tie(box.q_lo, box.q_hi) = around((box.q_lo + box.q_hi + 1) / 2, all.q_lo, all.q_hi);
    std::tie(box.k_lo, box.k_hi) = around((box.k_lo + box.k_hi + 1) / 2, all.k_lo, all.k_hi);
    return box;
  }

 private:
  static constexpr int most_tests_in_cell = 96;
  static constexpr int most_tests_in_row = 1024;

  Tile of_head(Tile box) const {
    box.h_lo = box.h_hi = head_;
    return box;
  }

  /// Each row of a sparse problem has a list to read, so its first `queries` stand for the box.
  Tile affordable(Tile box, std::int64_t queries) const {
    if (is_sparse_) box.q_hi = std::min(box.q_hi, box.q_lo + queries - 1);
    return box;
  }

  void classify(const CellGrid& grid, std::int64_t row, std::int64_t begin, std::int64_t end, std::int64_t queries,
                std::vector<TileClass>& classes) {
    const TileClass found = map_.classify(affordable(grid.span(row, begin, end), queries));
    if (found != TileClass::partial || end - begin == 1) {
      classes.insert(classes.end(), static_cast<std::size_t>(end - begin), found);
      return;
    }
    classify(grid, row, begin, (begin + end) / 2, queries, classes);
    classify(grid, row, (begin + end) / 2, end, queries, classes);
  }

  bool is_visible(const Tile& box, std::int64_t q_idx, std::int64_t k_idx) {
    if (is_sparse_ && map_.classify({box.b, head_, head_, q_idx, q_idx, k_idx, k_idx}) == TileClass::empty)
      return false;
    return map_.is_visible(box.b, head_, q_idx, k_idx);
  }

  /// Random pairs, since evenly spaced ones would beat against a dilated mask.
  int shade(const Tile& cell, TileClass found) {
    if (found == TileClass::empty) return 0;
    // Even in a full cell, the score can hide a pair.
    const int samples = found == TileClass::full || queries_of(cell) * keys_of(cell) == 1 ? 1 : MaskRaster::all_visible;
    int visible = 0;
    for (int sample = 0; sample < samples; ++sample) {
      const std::int64_t q_idx = cell.q_lo + static_cast<std::int64_t>(random_() >> 1) % queries_of(cell);
      const std::int64_t k_idx = cell.k_lo + static_cast<std::int64_t>(random_() >> 1) % keys_of(cell);
      visible += is_visible(cell, q_idx, k_idx) ? 1 : 0;
    }
    if (visible > 0 || samples == 1) return visible * MaskRaster::all_visible / samples;
    int tests = most_tests_in_cell;
    return finds_visible_pair(cell, tests) ? 1 : 0;
  }

  /// Samples miss a thin window or a single column, but the analysis leads to them.
  bool finds_visible_pair(const Tile& box, int& tests) {
    if (queries_of(box) * keys_of(box) == 1) return is_visible(box, box.q_lo, box.k_lo);
    for (const Tile& half : halves_of(box)) {
      if (--tests < 0 || --tests_left_in_row_ < 0) return false;
      const TileClass found = map_.classify(half);
      if (found == TileClass::full && is_visible(half, half.q_lo, half.k_lo)) return true;
      if (found == TileClass::partial && finds_visible_pair(half, tests)) return true;
    }
    return false;
  }

  TileMap& map_;
  std::int64_t head_;
  bool is_sparse_;
  int tests_left_in_row_ = 0;
  std::mt19937_64 random_{1};
};

}  // namespace

Tile CellGrid::span(std::int64_t row, std::int64_t begin, std::int64_t end) const {
  const std::int64_t top = (box.q_lo / queries + row) * queries;
  const std::int64_t left = box.k_lo / keys * keys;
  return {box.b,
          box.h_lo,
          box.h_hi,
          std::max(top, box.q_lo),
          std::min(top + queries - 1, box.q_hi),
          std::max(left + begin * keys, box.k_lo),
          std::min(left + end * keys - 1, box.k_hi)};
}

std::vector<MaskRaster> rasterise_mask(const HostBinding& host, TileMap& map, const Tile& all, std::int64_t head,
                                       const TileExtents& extents) {
  const bool is_sparse = host.problem().modes().sparse;
  const auto is_exact = [](const Tile& box) { return std::max(queries_of(box), keys_of(box)) <= most_exact; };
  std::vector<MaskRaster> rasters;
  Rasteriser tiled(map, head, is_sparse);
  if (extents.order.is_natural()) {
    rasters.push_back(tiled.mask_and_tiles("The sequence", all, all, extents));
    if (!is_exact(all)) rasters.push_back(tiled.mask_and_tiles("Close-up", tiled.edge_of(all), all, extents));
    return rasters;
  }
  TileMap natural_map(host, {extents.heads, extents.queries, extents.keys});
  Rasteriser natural(natural_map, head, is_sparse);
  const Tile tokens = natural_map.sequence(all.b);
  rasters.push_back(natural.mask("The sequence", tokens));
  if (!is_exact(tokens)) rasters.push_back(natural.mask("Close-up", natural.edge_of(tokens)));
  rasters.push_back(tiled.mask_and_tiles("In the kernel's order", all, all, extents));
  return rasters;
}

}  // namespace attnjit
