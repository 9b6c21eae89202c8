#include "tuner/verifier.h"

#include <algorithm>
#include <random>
#include <set>

#include <fmt/ranges.h>

#include "support/arithmetic.h"
#include "support/elements.h"
#include "tuner/comparison.h"
#include "tuner/reference/kinds.h"

namespace attnjit {
namespace {

double tolerance_of(Format format) { return format == Format::f32 ? 1e-4 : format == Format::bf16 ? 2e-2 : 2.5e-3; }

double tolerance_of(const Problem& problem) {
  const std::array formats = {problem.dtype, problem.k_format, problem.v_format, problem.out_format};
  // Only f32 arithmetic comes before the rounding into a cache, but a block's scale is itself rounded to f16.
  if (problem.modes().kind == Kind::append) return std::ranges::any_of(formats, is_block_format) ? 2e-3 : 1e-4;
  return tolerance_of(std::ranges::max(formats, {}, [](Format format) { return tolerance_of(format); }));
}

/// Twice the yardstick's error, but no less than one rounding of a weight can make.
double e4m3_tolerance(const std::vector<Expectation>& exact, const std::vector<Expectation>& rounded) {
  double tolerance = 1.0 / 16;
  for (std::size_t i = 0; i < exact.size(); ++i) {
    if (const double error = error_of(exact[i], rounded[i].values); error < infinity)
      tolerance = std::max(tolerance, 2 * error);
  }
  return tolerance;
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

/// About how many multiplications the reference takes for one row.
double effort_of_row(const Reference& reference, const Geometry& geometry) {
  constexpr int overhead_per_product = 64;
  return (reference.products_per_row() + 1) * (geometry.head_dim + geometry.value_dim + overhead_per_product);
}

template <class Bits>
std::int64_t first_poisoned(const HostTensor& tensor) {
  const std::span elements(reinterpret_cast<const Bits*>(tensor.bytes().data()),
                           static_cast<std::size_t>(tensor.elements()));
  return std::ranges::find(elements, static_cast<Bits>(-1)) - elements.begin();
}

}  // namespace

Verifier::Verifier(const HostBinding& host, double effort)
    : tolerance_(tolerance_of(host.problem())), updates_in_place_(host.problem().modes().kind == Kind::append) {
  const auto yardstick = host.problem().may_compute_in_e4m3() ? reference::attention_in_e4m3(host) : nullptr;
  for (const auto& reference : Reference::create(host)) {
    constexpr double least_rows = 16;
    const double affordable_rows = effort / effort_of_row(*reference, host.problem().geometry);
    if (reference->sums_many_rows() && affordable_rows * least_rows < 1) {
      covers_every_output_ = false;
      continue;
    }
    const Dims rows = reference->rows();
    const std::set<std::int64_t> sample =
        sample_rows(rows, static_cast<std::int64_t>(std::clamp<double>(
                              affordable_rows, reference->sums_many_rows() ? 1 : least_rows, int32_max)));
    total_rows_ += rows[0] * rows[1] * rows[2];
    checked_rows_ += std::ssize(sample);
    for (const std::int64_t row : sample) {
      const Dims at = unravel(row, rows);
      std::vector<Expectation> exact = reference->compute(at[0], at[1], at[2]);
      if (yardstick) tolerance_ = std::max(tolerance_, e4m3_tolerance(exact, yardstick->compute(at[0], at[1], at[2])));
      std::ranges::move(exact, std::back_inserter(expected_));
    }
  }
  for (const Operand& operand : host.problem().operands) {
    if (operand.optional) optional_outputs_.insert(operand.name);
    if (operand.gradient_of >= 0) gradient_tolerances_[operand.name] = tolerance_of(float_format(operand.dtype));
  }
}

Verdict Verifier::check(const HostTensors& outputs) const {
  Verdict verdict;
  for (const Expectation& expected : expected_) {
    if (!outputs.contains(expected.output) && optional_outputs_.contains(expected.output)) continue;
    const auto own = gradient_tolerances_.find(expected.output);
    const Deviation deviation =
        compare(expected, outputs, std::max(tolerance_, own == gradient_tolerances_.end() ? 0 : own->second));
    if (!expected.is_logit()) verdict.error = std::max(verdict.error, deviation.error);
    if (!deviation.failure.empty() && verdict.failure.empty())
      verdict.failure =
          fmt::format("{}[{}] {}", expected.output, fmt::join(expected.position, ", "), deviation.failure);
  }
  if (updates_in_place_) return verdict;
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
