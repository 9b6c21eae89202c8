#pragma once

#include "attnjit/spec.h"
#include "generator/kernel/family.h"

namespace attnjit::test {

enum class Flaw : std::uint8_t { none, misses_a_key, writes_nothing, does_not_compile };

/// A real family under another name, with a flaw.
class Planted final : public Family {
 public:
  Planted(const Family& real, Flaw flaw) : real_(real), flaw_(flaw) {}

  std::string_view name() const override { return "planted"; }
  bool needs_self_check() const override { return true; }
  std::string objection(const Request& request) const override { return real_.objection(request); }
  std::vector<Knob> knobs(const Request& request) const override { return real_.knobs(request); }
  std::string objection(const Request& request, const Config& config) const override {
    return real_.objection(request, config);
  }
  double cost(const Request&, const Config&) const override { return 0; }
  TileExtents tile(const Request& request, const Config& config) const override { return real_.tile(request, config); }

  Program build(const Request& request, const Config& config) const override {
    Problem problem = request.problem;
    if (flaw_ == Flaw::misses_a_key) {
      problem.definition =
          Spec::parse(problem.definition->sources.front().text, {{"mask", "k <= q and k != 7"}}).definition();
    }
    Program program = real_.build({problem, request.target, request.phase, request.batch_invariant}, config);
    if (flaw_ == Flaw::writes_nothing) program.steps.clear();
    if (flaw_ == Flaw::does_not_compile) program.steps.back().source = "nonsense";
    return program;
  }

 private:
  const Family& real_;
  Flaw flaw_;
};

}  // namespace attnjit::test
