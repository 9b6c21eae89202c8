#include "tuner/search/chart.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include <fmt/format.h>

#include "tuner/markup.h"

namespace attnjit {
namespace {

constexpr double mark_radius = 6;
constexpr double letter_width = 7.4;
constexpr double line_height = 14;

bool overlap(const Area& a, const Area& b) {
  return a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
}

/// To the mark's right or left, as near to its height as there is room.
std::optional<Area> find_room(const Mark& mark, double width, const std::vector<Area>& taken, const Area& within) {
  constexpr double gap = mark_radius + 4;
  for (const int lines : {0, 1, -1, 2, -2, 3, 4, 5}) {
    const double top = mark.y + (lines - 0.5) * line_height;
    for (const double left : {mark.x + gap, mark.x - gap - width}) {
      const Area area{left, top, left + width, top + line_height};
      const bool is_inside = area.left >= within.left && area.right <= within.right && area.top >= within.top &&
                             area.bottom <= within.bottom;
      if (is_inside && std::ranges::none_of(taken, [&](const Area& other) { return overlap(area, other); }))
        return area;
    }
  }
  return std::nullopt;
}

}  // namespace

std::string decimal(double value, int digits) {
  if (!(value > 0) || !std::isfinite(value)) return fmt::to_string(value);
  std::string text =
      fmt::format("{:.{}f}", value, std::max(0, digits - 1 - static_cast<int>(std::floor(std::log10(value)))));
  if (text.find('.') == std::string::npos) return text;
  text.erase(text.find_last_not_of('0') + 1);
  if (text.ends_with('.')) text.pop_back();
  return text;
}

double LogScale::operator()(double value) const {
  return from + (to - from) * std::log(value / least) / std::log(most / least);
}

std::vector<double> LogScale::ticks() const {
  const double decades = std::log10(most / least);
  if (!(decades > 0) || !std::isfinite(decades)) return {};
  std::vector<double> values;
  const auto add = [&](double value) {
    if (least <= value && value <= most) values.push_back(value);
  };
  constexpr int most_steps = 8;
  if (decades < 1) {  // Too narrow for 1, 2, 5 and 10, so the steps are even.
    const double least_step = (most - least) / most_steps;
    const double power = std::pow(10, std::floor(std::log10(least_step)));
    const double step = power * (least_step <= 2 * power ? 2 : least_step <= 5 * power ? 5 : 10);
    for (int index = 0; index <= most_steps; ++index) add((std::ceil(least / step) + index) * step);
    return values;
  }
  const auto stride = static_cast<int>(std::ceil(decades / most_steps));
  for (auto exponent = static_cast<int>(std::floor(std::log10(least))); exponent <= std::log10(most);
       exponent += stride) {
    for (const int digit : {1, 2, 5}) {
      if (digit == 1 || decades < 4) add(digit * std::pow(10, exponent));
    }
  }
  return values;
}

std::string horizontal_axis(const LogScale& x, double top, double bottom, std::string_view title) {
  std::string svg =
      fmt::format(R"(<text x="{:.0f}" y="{}" text-anchor="middle">{}</text>)", (x.from + x.to) / 2, bottom + 34, title);
  for (const double tick : x.ticks()) {
    svg += fmt::format(
        R"(<path class="grid" d="M{0:.1f} {1}V{2}"/><text class="tick" x="{0:.1f}" y="{3}" text-anchor="middle">{4}</text>)",
        x(tick), top, bottom, bottom + 16, decimal(tick));
  }
  return svg;
}

std::string vertical_axis(const LogScale& y, double left, double right, std::string_view title) {
  std::string svg =
      fmt::format(R"svg(<text transform="translate(12 {:.0f}) rotate(-90)" text-anchor="middle">{}</text>)svg",
                  (y.from + y.to) / 2, title);
  for (const double tick : y.ticks()) {
    svg += fmt::format(
        R"(<path class="grid" d="M{} {:.1f}H{}"/><text class="tick" x="{}" y="{:.1f}" text-anchor="end">{}</text>)",
        left, y(tick), right, left - 6, y(tick) + 4, decimal(tick));
  }
  return svg;
}

std::string label_marks(const std::vector<Mark>& marks, const Area& within) {
  std::vector<Area> taken;
  for (const Mark& mark : marks)
    taken.push_back({mark.x - mark_radius, mark.y - mark_radius, mark.x + mark_radius, mark.y + mark_radius});
  // In a crowd, long names would leave the later marks no room at all.
  constexpr std::size_t crowd = 12;
  std::string svg;
  for (const Mark& mark : marks) {
    for (const std::string& name : mark.names) {
      if (marks.size() > crowd && &name != &mark.names.back()) continue;
      const std::optional<Area> area = find_room(mark, static_cast<double>(name.size()) * letter_width, taken, within);
      if (!area) continue;
      taken.push_back(*area);
      const bool is_right = area->left > mark.x;
      const double x = is_right ? area->left : area->right;
      const double y = (area->top + area->bottom) / 2;
      svg += fmt::format(R"(<path class="leader" d="M{:.1f} {:.1f}L{:.1f} {:.1f}"/>)", mark.x, mark.y,
                         x + (is_right ? -2 : 2), y);
      svg += fmt::format(R"(<text class="label" x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y + 4,
                         is_right ? "start" : "end", escape(name));
      break;
    }
  }
  return svg;
}

}  // namespace attnjit
