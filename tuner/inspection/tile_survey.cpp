#include "tuner/inspection/tile_survey.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "support/arithmetic.h"

namespace attnjit {
namespace {

/// Goes through the tiles a line of marks at a time.
class Surveyor {
 public:
  Surveyor(TileMap& map, const Tile& all, const TileExtents& extents, bool is_sparse)
      : map_(map),
        is_sparse_(is_sparse),
        extents_(extents),
        all_(all),
        first_column_(all_.k_lo / extents.keys),
        rows_(ceil_div(all_.q_hi + 1, extents.queries)),
        columns_(ceil_div(all_.k_hi + 1, extents.keys) - first_column_),
        columns_per_mark_(ceil_div(columns_, most_marks)) {}

  TileSurvey run() {
    TileSurvey survey{.rows_per_line = ceil_div(rows_, most_lines), .columns_per_mark = columns_per_mark_};
    // Each row of a sparse problem has a list to read.
    const std::int64_t most_rows = is_sparse_ ? ceil_div(most_lists_in_line, extents_.queries) : rows_;
    Counts totals{};
    for (std::int64_t top = 0; top < rows_; top += survey.rows_per_line) {
      const std::int64_t rows = std::min(survey.rows_per_line, rows_ - top);
      line_ = {std::string(static_cast<std::size_t>(ceil_div(columns_, columns_per_mark_)), ' ')};
      std::int64_t seen = 0;
      for (; seen < std::min(rows, most_rows) && line_.tests < most_tests_in_line; ++seen)
        draw(top + seen, 0, columns_);
      survey.is_estimated = survey.is_estimated || seen < rows;
      for (std::size_t kind = 0; kind < totals.size(); ++kind)
        totals[kind] += line_.counts[kind] * static_cast<double>(rows) / static_cast<double>(seen);
      survey.lines.push_back({top * extents_.queries, line_.text});
    }
    std::ranges::transform(totals, survey.counts.begin(), [](double total) { return std::llround(total); });
    survey.sampled = std::ssize(samples_);
    survey.sampled_empty = std::ranges::count_if(samples_, [&](const Tile& tile) { return !has_visible_pair(tile); });
    return survey;
  }

 private:
  static constexpr std::int64_t most_marks = 100;
  static constexpr std::int64_t most_lines = 40;
  static constexpr std::int64_t most_tests_in_line = 1 << 16;
  static constexpr std::int64_t most_lists_in_line = 32;
  static constexpr std::size_t most_samples = 24;
  static constexpr std::string_view marks = ".+#";
  using Counts = std::array<double, marks.size()>;

  struct Line {
    std::string text;
    Counts counts{};
    std::int64_t tests = 0;
  };

  /// Halves a partial run of tiles, so that only the tiles along a regular mask's edge are examined.
  void draw(std::int64_t row, std::int64_t begin, std::int64_t end) {
    ++line_.tests;
    const Tile tile{all_.b,
                    all_.h_lo,
                    all_.h_hi,
                    row * extents_.queries,
                    std::min((row + 1) * extents_.queries - 1, all_.q_hi),
                    std::max((first_column_ + begin) * extents_.keys, all_.k_lo),
                    std::min((first_column_ + end) * extents_.keys - 1, all_.k_hi)};
    const TileClass found = map_.classify(tile);
    if (found == TileClass::partial && end - begin > 1) {
      draw(row, begin, (begin + end) / 2);
      draw(row, (begin + end) / 2, end);
      return;
    }
    if (found == TileClass::partial && !is_sparse_) sample(tile);
    const auto kind = static_cast<std::size_t>(found);
    line_.counts[kind] += static_cast<double>(end - begin);
    for (std::int64_t place = begin / columns_per_mark_; place * columns_per_mark_ < end; ++place) {
      char& mark = line_.text[static_cast<std::size_t>(place)];
      mark = mark == ' ' || mark == marks[kind] ? marks[kind] : '+';
    }
  }

  /// Reservoir sampling.
  void sample(const Tile& tile) {
    const std::size_t place = random_() % ++partial_tiles_;
    if (samples_.size() < most_samples) {
      samples_.push_back(tile);
    } else if (place < most_samples) {
      samples_[place] = tile;
    }
  }

  bool has_visible_pair(const Tile& tile) {
    for (std::int64_t q_idx = tile.q_lo; q_idx <= tile.q_hi; ++q_idx) {
      for (std::int64_t h = tile.h_lo; h <= tile.h_hi; ++h) {
        for (std::int64_t k_idx = tile.k_lo; k_idx <= tile.k_hi; ++k_idx) {
          if (map_.is_visible(tile.b, h, q_idx, k_idx)) return true;
        }
      }
    }
    return false;
  }

  TileMap& map_;
  bool is_sparse_;
  TileExtents extents_;
  Tile all_;
  std::int64_t first_column_, rows_, columns_, columns_per_mark_;
  Line line_;
  std::vector<Tile> samples_;
  std::size_t partial_tiles_ = 0;
  std::mt19937_64 random_{1};
};

}  // namespace

TileSurvey survey_tiles(TileMap& map, const Tile& all, const TileExtents& extents, bool is_sparse) {
  return Surveyor(map, all, extents, is_sparse).run();
}

}  // namespace attnjit
