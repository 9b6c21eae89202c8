#include "tuner/verifier.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <set>

#include <fmt/ranges.h>

#include "support/arithmetic.h"
#include "support/elements.h"

namespace attnjit {
namespace {

double tolerance_of(const Problem& problem) {
  const std::array formats = {problem.dtype, problem.k_format, problem.v_format, problem.out_format};
  if (std::ranges::count(formats, Format::bf16) != 0) return 2e-2;
  return std::ranges::count(formats, Format::f32) == std::ssize(formats) ? 1e-4 : 2.5e-3;
}

std::set<std::int64_t> sample_rows(const Dims& rows, std::int64_t wanted) {
  const std::int64_t total = rows[0] * rows[1] * rows[2];
  std::set<std::int64_t> sample;
  if (total <= wanted) {
    for (std::int64_t row = 0; row < total; ++row) sample.insert(sample.end(), row);
    return sample;
  }
  std::mt19937_64 random(1);
  const auto below = [&](std::int64_t limit) {
    return static_cast<std::int64_t>(random() % static_cast<std::uint64_t>(limit));
  };
  const auto add_token = [&](std::int64_t token) {
    sample.insert((below(rows[0]) * rows[1] + token) * rows[2] + below(rows[2]));
  };
  sample = {0, total - 1};
  for (const int tile : {2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 72, 96, 128, 192, 256, 288, 384}) {
    if (tile >= rows[1]) break;
    const std::int64_t edge = (1 + below((rows[1] - 1) / tile)) * tile;
    add_token(edge - 1);
    add_token(edge);
  }
  while (std::ssize(sample) < wanted) sample.insert(below(total));
  return sample;
}

/// Relative for a row of values, and absolute for a logarithm, but for its own rounding.
double error_of(const Expectation& expected, const std::vector<double>& actual) {
  double error = 0;
  double size = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double wanted = expected.values[i];
    if (std::isnan(wanted) || std::isinf(expected.magnitude)) return 0;  // The language leaves this row unspecified.
    error += actual[i] == wanted ? 0 : (actual[i] - wanted) * (actual[i] - wanted);
    size += wanted * wanted;
  }
  if (error == 0) return 0;
  const double scale =
      expected.output == "lse" ? 1 + std::sqrt(size) / 100 : std::max(std::sqrt(size), expected.magnitude);
  const double relative = std::sqrt(error) / scale;
  return std::isnan(relative) ? infinity : relative;
}

template <class Bits>
std::int64_t first_poisoned(const HostTensor& tensor) {
  const std::span elements(reinterpret_cast<const Bits*>(tensor.bytes().data()),
                           static_cast<std::size_t>(tensor.elements()));
  return std::ranges::find(elements, static_cast<Bits>(-1)) - elements.begin();
}

}  // namespace

Verifier::Verifier(const HostBinding& host, double effort) : tolerance_(tolerance_of(host.problem())) {
  const auto reference = Reference::create(host);
  const Dims rows = reference->rows();
  const Geometry& geometry = host.problem().geometry;
  constexpr int overhead_per_key = 64;
  constexpr double least_rows = 16;
  const auto per_row = static_cast<double>((host.binding().sizes().kv_len + 1) *
                                           (geometry.head_dim + geometry.value_dim + overhead_per_key));
  const std::set<std::int64_t> sample =
      sample_rows(rows, static_cast<std::int64_t>(std::clamp<double>(effort / per_row, least_rows, int32_max)));
  total_rows_ = rows[0] * rows[1] * rows[2];
  checked_rows_ = std::ssize(sample);
  for (const std::int64_t row : sample) {
    const Dims at = unravel(row, rows);
    for (Expectation& expected : reference->compute(at[0], at[1], at[2])) expected_.push_back(std::move(expected));
  }
}

Verdict Verifier::check(const HostTensors& outputs) const {
  Verdict verdict;
  for (const Expectation& expected : expected_) {
    const TensorView& view = outputs.at(expected.output).view();
    std::vector<double> actual(expected.values.size());
    read_elements(view.dtype, address_of(view, expected.position), static_cast<std::int64_t>(size_of(view.dtype)),
                  actual);
    const double error = error_of(expected, actual);
    if (expected.output == "out") verdict.error = std::max(verdict.error, error);
    if (error > tolerance_ && verdict.failure.empty()) {
      verdict.failure = fmt::format(
          "{}[{}] has an error of {:.2g}, above {:g}: it starts with {:.6g}, and should with {:.6g}", expected.output,
          fmt::join(expected.position, ", "), error, tolerance_, actual[0], expected.values[0]);
    }
  }
  for (const auto& [name, tensor] : outputs) {
    if (!verdict.failure.empty() || !is_float(tensor.dtype()) || size_of(tensor.dtype()) == 1) continue;
    const std::int64_t index =
        size_of(tensor.dtype()) == 2 ? first_poisoned<std::uint16_t>(tensor) : first_poisoned<std::uint32_t>(tensor);
    if (index < tensor.elements())
      verdict.failure = fmt::format("{}[{}] was never written", name, fmt::join(unravel(index, tensor.shape()), ", "));
  }
  return verdict;
}

}  // namespace attnjit
