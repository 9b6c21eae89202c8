#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "generator/problem/hooks.h"

namespace attnjit {

/// Of an int that is `q * q_idx + k * k_idx`, plus terms that depend on neither.
struct Linear {
  int q = 0, k = 0;

  bool operator==(const Linear&) const = default;
};

/// Those nodes of `roots` that depend on `q_idx` or `k_idx` through additions and subtractions alone.
std::unordered_map<Expr, Linear> linear_nodes(const std::vector<Expr>& roots);

/// The largest parts of the score that depend on the pair only through `h` and the distance `q_idx - k_idx`. They keep
/// their values when both indices are lowered alike.
std::vector<Expr> distance_terms(const Hooks& hooks, Expr score);

/// Of a load: the one axis whose index depends on the key, if that index rises by one with it.
std::optional<std::size_t> axis_of_keys(Expr load);

/// Whether computing a term for each key takes longer than loading it would.
bool is_costly(Expr term);

}  // namespace attnjit
