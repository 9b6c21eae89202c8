#pragma once

#include <cstddef>
#include <vector>

namespace attnjit {

/// With fewer rounds, even winning every one could be chance.
inline constexpr std::size_t least_rounds = 5;

/// The median of `baseline`'s time over `challenger`'s, where entries with one index were measured in one round.
/// If their fastest rounds show clearly less, as when the baseline often waited for a core, it is the ratio of those.
double speed_up(const std::vector<double>& challenger, const std::vector<double>& baseline);

/// Whether `challenger` is at least 2% faster, and wins more rounds than chance would give one time in twenty.
bool beats(const std::vector<double>& challenger, const std::vector<double>& baseline);

}  // namespace attnjit
