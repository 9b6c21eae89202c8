#include "tuner/check.h"

#include "generator/candidates.h"
#include "runtime/plan_state.h"
#include "support/errors.h"
#include "tuner/verifier.h"

namespace attnjit {

Check check_plan(const Plan& plan, Runner& runner, const HostBinding& host) {
  const Verifier verifier(host);
  const Problem& problem = host.problem();
  if (!verifier.covers_every_output() && problem.gives("key_totals") && !problem.gives("weights"))
    reject("the reference is too slow for 'key_totals' at this size; check shorter sequences");
  const Verdict verdict = verifier.check(runner.run(plan));
  Check check{.choice = main_choice(plan, host.binding().sizes()),
              .error = verdict.error,
              .tolerance = verifier.tolerance(),
              .checked_rows = verifier.checked_rows(),
              .total_rows = verifier.total_rows(),
              .covers_every_output = verifier.covers_every_output(),
              .passed = verdict.failure.empty()};
  const std::string kernel = fmt::format("{} {}", check.choice.family, check.choice.config);
  if (!check.passed) {
    check.text = fmt::format("{} differs from the reference: {}", kernel, verdict.failure);
    return check;
  }
  check.text = fmt::format("error {:.1e} (limit {:.1e}) on {} of {} rows, {}", check.error, check.tolerance,
                           check.checked_rows, check.total_rows, kernel);
  if (!check.covers_every_output) {
    check.text +=
        fmt::format("\n    The {} are left out at this size.",
                    problem.modes().pass == Pass::weights ? "keys' totals" : "gradients of the spec's own tensors");
  }
  return check;
}

KernelChoice main_choice(const Plan& plan, const Sizes& sizes) {
  const std::vector<KernelChoice> choices = plan.choices();
  return phase_of(plan.state()->problem, sizes) == Phase::decode ? choices.front() : choices.back();
}

}  // namespace attnjit
