#include "generator/cpu/softmax.h"

#include "generator/cpu/numerics.h"
#include "support/arithmetic.h"

namespace attnjit::cpu {

Softmax::Softmax(const Kernel& kernel)
    : hooks_(&kernel.hooks()), exponential_(kernel.problem().modes().normalize == Normalize::softmax) {}

Value Softmax::initial_maximum() { return lowest_float; }

Value Softmax::hidden() const { return exponential_ ? -infinity : 0.0; }

Value Softmax::score(const Scope& pair, const Value& logit, bool masked) const {
  const Value score = pair.with(Var::s, logit)(hooks_->score).broadcast(logit.lanes());
  return masked ? select(pair(hooks_->mask), score, hidden()) : score;
}

Value Softmax::weight(const Value& score, const Value& maximum) const {
  return exponential_ ? exp_of_negative(score - maximum) : score;
}

Value Softmax::correction(const Value& from, const Value& to) const {
  return exponential_ ? exp_of_negative(from - to) : from.builder().constant(1, Scalar::f32, from.lanes());
}

}  // namespace attnjit::cpu
