#pragma once

#include <cstdint>
#include <string>

#include "tuner/runner.h"

namespace attnjit {

/// One launch, compared with the reference.
struct Check {
  KernelChoice choice;
  double error = 0;
  double tolerance = 0;
  std::int64_t checked_rows = 0;
  std::int64_t total_rows = 0;
  bool covers_every_output = true;
  bool passed = false;
  std::string text{};  ///< For people: what is wrong, or what was checked.
};

/// `host` holds the runner's inputs.
Check check_plan(const Plan& plan, Runner& runner, const HostBinding& host);

/// The plan's kernel that takes most of a launch with these sizes.
KernelChoice main_choice(const Plan& plan, const Sizes& sizes);

}  // namespace attnjit
