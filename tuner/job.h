#pragma once

#include <string>
#include <vector>

#include "runtime/planning/plan_record.h"
#include "tuner/data/synthesis.h"

namespace attnjit {

/// One thing to tune. It holds no data, so that a worker process can be told of it.
struct Job {
  static Job of_shape(const Spec& spec, const Shape& shape, const Params& params, std::size_t alignment);
  static Job of_file(const Spec& spec, const std::string& file, const Params& params, std::size_t alignment);
  /// One for each phase of a recorded plan. Those of `params` that its spec declares replace the recorded ones.
  static std::vector<Job> of_record(const PlanRecord& record, const Params& params);

  const Problem& problem() const { return plan.problem; }
  /// What the winner is stored under.
  const Sizes& sizes() const { return plan.sizes.front(); }
  Request request(const Target& target) const { return {problem(), target, phase_of(problem(), sizes())}; }
  /// For people to read.
  std::string label() const;
  /// What tells this job's inputs from others with the same key.
  std::string inputs() const;

  Workload workload() const;
  /// Small made-up inputs for the same kernel, with lengths that no tile divides.
  Workload ragged_workload() const;

  PlanRecord plan;
  Shape shape;
  Params params{};
  std::string file{};  ///< Real inputs, in place of those made up for `shape`.
};

/// Rejects what a launch would, in the command line's terms.
void require_params(const Definition& definition, const Params& params);

}  // namespace attnjit
