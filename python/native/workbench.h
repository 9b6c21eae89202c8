#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "python/native/arguments.h"
#include "runtime/planning/selection.h"

namespace attnjit::python {

/// What can be done with a call's arguments, other than making the call. None of it writes to them.
class Workbench {
 public:
  /// `plans`, `device` and `expose` must outlive it.
  Workbench(PlanCache& plans, const ArrayDevice& device, const nanobind::dict& arguments, nanobind::handle expose,
            std::uintptr_t stream);

  /// As JSON, text and SVG.
  std::tuple<std::string, std::string, std::string> explain(std::int64_t sequence, std::int64_t head) const;
  std::string source() const;
  /// The fields of a `Check`.
  nanobind::dict check();
  /// The outputs and then the updated tensors, in arrays from `allocate(shape, dtype)`.
  nanobind::list reference(nanobind::handle allocate);
  /// Stores the winner, and returns its fields. `program` is the command line's, and `folder` is for scratch files.
  /// `on_trial(line, passed)` may raise, to stop.
  nanobind::dict tune(double seconds, const std::string& program, const std::string& folder, nanobind::handle on_trial);
  /// Plans for these sizes alone, even if a larger plan would serve.
  void plan();
  /// A bound of zero stands for the arguments' own size.
  void plan_ahead(std::int64_t batch, std::int64_t query_tokens, std::int64_t kv_len);

 private:
  Request request() const;
  /// What `plan` runs or, if that is null, what a new plan would.
  Selection selection(const Request& request, const Plan* plan) const;
  const Plan* existing_plan() const;
  /// With a view without data for each output that `given` lacks.
  Tensors with_outputs(Tensors given) const;

  PlanCache& plans_;
  const Device& device_;
  Arguments arguments_;
  Problem problem_;
  Sizes sizes_;
};

}  // namespace attnjit::python
