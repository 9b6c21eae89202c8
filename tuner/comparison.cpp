#include "tuner/comparison.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "support/arithmetic.h"
#include "support/elements.h"
#include "support/errors.h"
#include "tuner/data/quantise.h"

namespace attnjit {
namespace {

using Vector = std::vector<double>;

Vector read_values(const HostTensor& tensor, const Dims& position, std::size_t count) {
  Vector values(count);
  read_elements(tensor.dtype(), address_of(tensor.view(), position), static_cast<std::int64_t>(size_of(tensor.dtype())),
                values);
  return values;
}

Deviation compare_floats(const Expectation& expected, const HostTensors& outputs, double tolerance) {
  const Vector actual = read_values(outputs.at(expected.output), expected.position, expected.values.size());
  const double error = error_of(expected, actual);
  if (error <= tolerance) return {error};
  return {error, fmt::format("has an error of {:.2g}, above {:g}: it starts with {:.6g}, and should with {:.6g}", error,
                             tolerance, actual[0], expected.values[0])};
}

Vector dequantised(Format format, const HostTensor& tensor, const Dims& position, std::size_t count) {
  Vector values(count);
  dequantise_row(format, tensor.view(), address_of(tensor.view(), position), values);
  return values;
}

/// No stored value may lie further from the exact one than the reference's rounding does, but for the error of f32
/// arithmetic, which can tip a tie. The error is that excess.
Deviation compare_rounded(const Expectation& expected, const Unrounded& unrounded, const HostTensors& outputs,
                          double tolerance) {
  const Format format = unrounded.format;
  Vector exact = unrounded.values;
  if (unrounded.scale) {
    const double scale = read_values(outputs.at(unrounded.scale->first), unrounded.scale->second, 1)[0];
    for (double& value : exact) value /= scale;
  }
  const Vector quantised = quantise_row(format, exact);
  const HostTensor stored(stored_dtype(format), {std::ssize(quantised)});
  for (std::int64_t i = 0; i < stored.elements(); ++i) stored.set(i, quantised[static_cast<std::size_t>(i)]);
  const Vector nearest = dequantised(format, stored, {0}, exact.size());
  const Vector actual = dequantised(format, outputs.at(expected.output), expected.position, exact.size());

  const double size = std::abs(std::ranges::max(nearest, {}, [](double x) { return std::abs(x); }));
  double error = 0;
  for (std::size_t i = 0; i < exact.size(); ++i) {
    if (actual[i] == nearest[i] || std::isnan(exact[i])) continue;
    const double excess = (std::abs(actual[i] - exact[i]) - std::abs(nearest[i] - exact[i])) / size;
    if (!(excess <= tolerance))
      return {excess, fmt::format("holds {:.6g} as its value {}, where {:.6g} rounds to {:.6g}", actual[i], i, exact[i],
                                  nearest[i])};
    error = std::max(error, excess);
  }
  return {error};
}

/// Whether `chosen`, for which the kernel gave `score`, cannot have beaten `rival`.
bool is_outranked(const RankedBlock& chosen, double score, const RankedBlock& rival, double tolerance) {
  if (chosen.kept != rival.kept) return rival.kept;
  if (chosen.total == rival.total) return score == chosen.total && rival.index < chosen.index;
  return rival.total - chosen.total > tolerance * (2 + chosen.magnitude + rival.magnitude);
}

/// The order is free, and so is the choice among blocks whose totals nearly tie.
Deviation compare_choice(const Expectation& expected, const std::vector<RankedBlock>& ranking,
                         const HostTensors& outputs, double tolerance) {
  if (std::isinf(expected.magnitude)) return {};
  const std::size_t top_k = expected.values.size();
  const Vector indices = read_values(outputs.at("indices"), expected.position, top_k);
  const Vector scores = read_values(outputs.at("scores"), expected.position, top_k);
  std::map<double, std::size_t> places;
  for (std::size_t place = 0; place < ranking.size(); ++place)
    places.emplace(static_cast<double>(ranking[place].index), place);

  Deviation deviation;
  std::map<std::size_t, double> chosen;  // From a place in the ranking to its score.
  for (std::size_t i = 0; i < top_k; ++i) {
    if (i >= ranking.size()) {
      if (indices[i] == -1 && scores[i] == -infinity) continue;
      return {0, fmt::format("has block {} with the score {:.6g} where padding should be", indices[i], scores[i])};
    }
    const auto place = places.find(indices[i]);
    if (place == places.end()) return {0, fmt::format("lists {}, which is no block with a visible key", indices[i])};
    if (!chosen.emplace(place->second, scores[i]).second) return {0, fmt::format("lists block {} twice", indices[i])};
    const RankedBlock& block = ranking[place->second];
    const double error = scores[i] == block.total ? 0 : std::abs(scores[i] - block.total) / (1 + block.magnitude);
    if (!(error <= tolerance))
      return {error,
              fmt::format("gives block {} the score {:.6g}, and should {:.6g}", block.index, scores[i], block.total)};
    deviation.error = std::max(deviation.error, error);
  }
  std::size_t first_left_out = 0;
  while (chosen.contains(first_left_out)) ++first_left_out;
  for (const auto& [place, score] : chosen) {
    if (place < first_left_out || !is_outranked(ranking[place], score, ranking[first_left_out], tolerance)) continue;
    deviation.failure =
        fmt::format("lists block {}, but not the better {}", ranking[place].index, ranking[first_left_out].index);
  }
  return deviation;
}

}  // namespace

double error_of(const Expectation& expected, const Vector& actual) {
  if (std::isinf(expected.magnitude)) return 0;
  double error = 0;
  double size = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double wanted = expected.values[i];
    if (std::isnan(wanted) && std::isnan(actual[i])) continue;
    error += actual[i] == wanted ? 0 : (actual[i] - wanted) * (actual[i] - wanted);
    size += wanted * wanted;
  }
  if (error == 0) return 0;
  const double scale = expected.is_logit() ? 1 + std::sqrt(size) / 100 : std::max(std::sqrt(size), expected.magnitude);
  const double relative = std::sqrt(error) / scale;
  return std::isnan(relative) ? infinity : relative;
}

Deviation compare(const Expectation& expected, const HostTensors& outputs, double tolerance) {
  if (expected.ranking) return compare_choice(expected, *expected.ranking, outputs, tolerance);
  if (expected.unrounded) return compare_rounded(expected, *expected.unrounded, outputs, tolerance);
  // Scores come in the order of the indices, and are judged with them.
  return expected.output == "scores" ? Deviation() : compare_floats(expected, outputs, tolerance);
}

}  // namespace attnjit
