#pragma once

#include <string>
#include <string_view>
#include <vector>

// The parts of the report's SVG charts. Places are in pixels.

namespace attnjit {

/// With that many significant digits, no exponent and no trailing zeros.
std::string decimal(double value, int digits = 4);

/// A logarithmic axis, from values to places.
struct LogScale {
  double operator()(double value) const;
  /// A few round values.
  std::vector<double> ticks() const;

  double least, most, from, to;
};

/// Each has its grid lines, between the two places across it.
std::string horizontal_axis(const LogScale& x, double top, double bottom, std::string_view title);
std::string vertical_axis(const LogScale& y, double left, double right, std::string_view title);

struct Mark {
  double x, y;
  std::vector<std::string> names;  ///< Longest first.
};

struct Area {
  double left, top, right, bottom;
};

/// Writes beside each mark the longest of its names that covers no mark and no other name, if any does.
std::string label_marks(const std::vector<Mark>& marks, const Area& within);

}  // namespace attnjit
