#include "generator/cpu/softmax.h"

#include "generator/cpu/numerics.h"
#include "support/arithmetic.h"

namespace attnjit::cpu {

Softmax::Softmax(const Kernel& kernel, Thresholds thresholds)
    : hooks_(&kernel.hooks()), normalize_(kernel.problem().modes().normalize), thresholds_(std::move(thresholds)) {}

Value Softmax::initial_maximum() { return lowest_float; }

Value Softmax::hidden() const { return normalize_ == Normalize::none ? 0.0 : -infinity; }

Value Softmax::score(const Scope& pair, const Value& logit, bool masked) const {
  const Value score = pair.with(Var::s, logit)(hooks_->score).broadcast(logit.lanes());
  return masked ? select(pair(hooks_->mask), score, hidden()) : score;
}

Value Softmax::weight(const Value& score, const Value& maximum, const Value& r) const {
  if (normalize_ == Normalize::none) return score;
  if (normalize_ == Normalize::softmax) return exp_of_negative(score - maximum);
  const Value below_peak = score - (thresholds_.peaks + r).load(maximum.lanes());
  return max(0, below_peak + (thresholds_.margins + r).load(maximum.lanes()));  // In this order, a NaN passes.
}

Value Softmax::correction(const Value& from, const Value& to) const {
  return normalize_ == Normalize::softmax ? exp_of_negative(from - to)
                                          : from.builder().constant(1, Scalar::f32, from.lanes());
}

}  // namespace attnjit::cpu
