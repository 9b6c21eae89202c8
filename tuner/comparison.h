#pragma once

#include <string>

#include "tuner/reference/reference.h"

namespace attnjit {

/// How far one row of an output is from its expectation.
struct Deviation {
  double error = 0;       ///< Relative to the row's size.
  std::string failure{};  ///< What is wrong, to follow the row's name. Empty if the row passes.
};

/// Floats pass within `tolerance`. A choice of blocks, or a rounding into a cache, passes if inputs that are within
/// the precision of a kernel could have led to it.
Deviation compare(const Expectation& expected, const HostTensors& outputs, double tolerance);

/// Relative for a row of values, and absolute for a logarithm, but for its own rounding. NaN matches only NaN.
double error_of(const Expectation& expected, const std::vector<double>& actual);

}  // namespace attnjit
