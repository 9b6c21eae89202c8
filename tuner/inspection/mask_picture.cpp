#include "tuner/inspection/mask_picture.h"

#include <algorithm>
#include <array>
#include <functional>

#include <fmt/format.h>

#include "support/arithmetic.h"
#include "tuner/markup.h"

namespace attnjit {
namespace {

// In pixels.
constexpr int side = 384;
constexpr int least_side = 48;
constexpr int margin = 12;
constexpr int label_width = 76;
constexpr int line_height = 18;
constexpr int panel_width = label_width + side + 2 * margin;
constexpr double letter_width = 7;

constexpr std::array<std::string_view, MaskRaster::all_visible> shade_colours = {"#a9c6e8", "#7fa9db", "#558ccd",
                                                                                 "#2a6fbf"};
constexpr std::string_view partial_paint = R"(fill="#fcdca6")";
constexpr std::string_view outline_paint = R"(fill="none" stroke="#ef9412")";
constexpr std::string_view line_paint = R"(fill="none" stroke="#1b2733" stroke-opacity=".3")";

std::string label(double x, double y, std::string_view text, std::string_view attributes = "") {
  return fmt::format(R"(<text x="{:.0f}" y="{:.0f}" {}>{}</text>)", x, y, attributes, escape(text));
}

/// Calls `draw` for each run of cells in a row that hold `wanted`.
template <class Cell>
void for_each_run(const CellGrid& grid, const std::vector<Cell>& cells, Cell wanted,
                  const std::function<void(std::int64_t row, std::int64_t begin, std::int64_t end)>& draw) {
  for (std::int64_t row = 0; row < grid.rows(); ++row) {
    const auto first = cells.begin() + row * grid.columns();
    const auto last = first + grid.columns();
    for (auto run = std::find(first, last, wanted); run != last;) {
      const auto end = std::find_if(run, last, [&](Cell cell) { return cell != wanted; });
      draw(row, run - first, end - first);
      run = std::find(end, last, wanted);
    }
  }
}

/// A raster, with its first pair at the origin.
class Panel {
 public:
  explicit Panel(const MaskRaster& raster)
      : raster_(raster),
        box_(raster.pairs.box),
        queries_(box_.q_hi - box_.q_lo + 1),
        keys_(box_.k_hi - box_.k_lo + 1),
        width_(pixels(keys_)),
        height_(pixels(queries_)) {}

  int height() const { return height_; }

  std::string svg() const {
    const CellGrid& grid = raster_.pairs;
    const std::string scale = grid.queries * grid.keys == 1
                                  ? "every pair"
                                  : fmt::format("{} x {} pairs to a dot, sampled", grid.queries, grid.keys);
    return label(0, -9, fmt::format("{}: {}", raster_.title, scale)) +
           fmt::format(R"(<svg width="{}" height="{}" shape-rendering="crispEdges">{}</svg>)", width_, height_,
                       with_tiles(mask())) +
           // Outside, so that the first key and the last query show.
           fmt::format(R"(<rect x="-1.5" y="-1.5" width="{}" height="{}" fill="none" stroke="#8a96a3"/>)", width_ + 3,
                       height_ + 3) +
           axes();
  }

 private:
  int pixels(std::int64_t tokens) const {
    return std::max(least_side, static_cast<int>(side * tokens / std::max(queries_, keys_)));
  }
  double x(std::int64_t key) const {
    return static_cast<double>((key - box_.k_lo) * width_) / static_cast<double>(keys_);
  }
  double y(std::int64_t query) const {
    return static_cast<double>((query - box_.q_lo) * height_) / static_cast<double>(queries_);
  }

  /// A stroke for each run, counted in cells, since that takes the fewest bytes.
  std::string mask() const {
    const CellGrid& grid = raster_.pairs;
    const double left = x(box_.k_lo / grid.keys * grid.keys);
    const double top = y(box_.q_lo / grid.queries * grid.queries);
    std::string svg = fmt::format(R"svg(<g class="mask" transform="matrix({:.6g} 0 0 {:.6g} {:.6g} {:.6g})">)svg",
                                  x(box_.k_lo + grid.keys), y(box_.q_lo + grid.queries), left, top);
    for (std::uint8_t shade = 1; shade <= MaskRaster::all_visible; ++shade) {
      std::string path;
      std::pair<std::int64_t, std::int64_t> pen{-1, 0};
      for_each_run(grid, raster_.shades, shade, [&](std::int64_t row, std::int64_t begin, std::int64_t end) {
        path += pen.first == row ? fmt::format("m{} 0h{}", begin - pen.second, end - begin)
                                 : fmt::format("M{} {}.5h{}", begin, row, end - begin);
        pen = {row, end};
      });
      if (!path.empty()) svg += fmt::format(R"(<path stroke="{}" d="{}"/>)", shade_colours[shade - 1], path);
    }
    return svg + "</g>";
  }

  /// Partial tiles are filled behind the mask, and outlined over it where there is room.
  std::string with_tiles(const std::string& mask) const {
    if (raster_.classes.empty()) return mask;
    const CellGrid& grid = raster_.tiles;
    std::string partial;
    for_each_run(grid, raster_.classes, TileClass::partial,
                 [&](std::int64_t row, std::int64_t begin, std::int64_t end) {
                   const Tile run = grid.span(row, begin, end);
                   partial += fmt::format("M{0:.4g} {1:.4g}H{2:.4g}V{3:.4g}H{0:.4g}z", x(run.k_lo), y(run.q_lo),
                                          x(run.k_hi + 1), y(run.q_hi + 1));
                 });
    constexpr int least_spacing = 4;
    const bool has_rows = raster_.shows_each_tile && grid.rows() * least_spacing <= height_;
    const bool has_columns = raster_.shows_each_tile && grid.columns() * least_spacing <= width_;
    std::string lines;
    if (has_rows) {
      for (std::int64_t row = 1; row < grid.rows(); ++row)
        lines += fmt::format("M0 {:.4g}H{}", y(grid.span(row, 0, 1).q_lo), width_);
    }
    if (has_columns) {
      for (std::int64_t column = 1; column < grid.columns(); ++column)
        lines += fmt::format("M{:.4g} 0V{}", x(grid.span(0, column, column + 1).k_lo), height_);
    }
    const auto path = [](std::string_view paint, std::string_view steps) {
      return fmt::format(R"(<path {} d="{}"/>)", paint, steps);
    };
    return path(partial_paint, partial) + mask + path(line_paint, lines) +
           (has_rows && has_columns ? path(outline_paint, partial) : "");
  }

  std::string axes() const {
    constexpr std::string_view end = R"(text-anchor="end")";
    const int below = height_ + 16;
    const bool is_narrow = width_ < side / 2;
    std::string svg = label(-6, 10, fmt::to_string(box_.q_lo), end) + label(-6, height_ / 2.0 + 5, "queries", end) +
                      label(-6, height_, fmt::to_string(box_.q_hi), end);
    if (is_narrow) return svg + label(0, below, fmt::format("keys {} to {}", box_.k_lo, box_.k_hi));
    return svg + label(0, below, fmt::to_string(box_.k_lo)) +
           label(width_ / 2.0, below, "keys", R"(text-anchor="middle")") +
           label(width_, below, fmt::to_string(box_.k_hi), end);
  }

  const MaskRaster& raster_;
  Tile box_;
  std::int64_t queries_, keys_;
  int width_, height_;
};

std::string legend(int y) {
  const auto entry = [&](int x, std::string_view paint, std::string_view text) {
    const int left = margin + label_width + x;
    return fmt::format(R"(<rect x="{}" y="{}" width="12" height="12" {}/>)", left, y - 10, paint) +
           label(left + 18, y, text);
  };
  return entry(0, fmt::format(R"(fill="{}")", shade_colours.back()), "visible") +
         entry(76, fmt::format(R"({} stroke="#ef9412")", partial_paint), "hidden, in a partial tile") +
         entry(252, R"(fill="#fff" stroke="#8a96a3")", "hidden and skipped");
}

}  // namespace

std::string mask_picture(const std::string& title, const std::vector<std::string>& caption,
                         const std::vector<MaskRaster>& rasters) {
  int y = margin + 14;
  std::string body = label(margin, y, title, R"(font-size="15" font-weight="bold")");
  auto text_width = static_cast<double>(title.size()) * letter_width * 1.3;
  for (const std::string& line : caption) {
    body += label(margin, y += line_height, line);
    text_width = std::max(text_width, static_cast<double>(line.size()) * letter_width);
  }
  constexpr std::size_t in_row = 2;
  for (std::size_t first = 0; first < rasters.size(); first += in_row) {
    y += 2 * line_height;
    int tallest = 0;
    for (std::size_t place = 0; place < in_row && first + place < rasters.size(); ++place) {
      const Panel panel(rasters[first + place]);
      body += fmt::format(R"svg(<g transform="translate({} {})">{}</g>)svg", margin + label_width + place * panel_width,
                          y, panel.svg());
      tallest = std::max(tallest, panel.height());
    }
    y += tallest + line_height;
  }
  if (!rasters.empty()) body += legend(y += line_height + 4);
  const int width = std::max(static_cast<int>(std::min(rasters.size(), in_row)) * panel_width + 2 * margin,
                             static_cast<int>(text_width) + 2 * margin);
  return fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}" role="img" )"
      R"(font-family="system-ui, sans-serif" font-size="12" fill="#1b2733">)"
      R"(<title>{2}</title><rect width="{0}" height="{1}" fill="#fff"/>{3}</svg>)"
      "\n",
      width, y + margin, escape(title), body);
}

}  // namespace attnjit
