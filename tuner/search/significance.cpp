#include "tuner/search/significance.h"

#include <algorithm>
#include <cmath>

#include "tuner/runner.h"

namespace attnjit {
namespace {

/// Of at least `wins` heads in `rounds` tosses of a coin.
double chance_of(std::size_t wins, std::size_t rounds) {
  double ways = 1;
  double total = 0;
  for (std::size_t losses = 0; losses + wins <= rounds; ++losses) {
    total += ways;
    ways *= static_cast<double>(rounds - losses) / static_cast<double>(losses + 1);
  }
  return std::ldexp(total, -static_cast<int>(rounds));
}

}  // namespace

double speed_up(const std::vector<double>& challenger, const std::vector<double>& baseline) {
  std::vector<double> ratios;
  for (std::size_t round = 0; round < baseline.size(); ++round) ratios.push_back(baseline[round] / challenger[round]);
  // Other processes only ever add time, so the fastest rounds are the least disturbed.
  const double at_best = std::ranges::min(baseline) / std::ranges::min(challenger);
  constexpr double ordinary_noise = 1.1;
  return at_best * ordinary_noise < median(ratios) ? at_best : median(ratios);
}

bool beats(const std::vector<double>& challenger, const std::vector<double>& baseline) {
  constexpr double least_gain = 1.02;
  constexpr double significance = 0.05;
  std::size_t wins = 0;
  for (std::size_t round = 0; round < baseline.size(); ++round) wins += challenger[round] < baseline[round] ? 1 : 0;
  return chance_of(wins, baseline.size()) <= significance && speed_up(challenger, baseline) >= least_gain;
}

}  // namespace attnjit
