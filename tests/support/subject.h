#pragma once

#include <doctest/doctest.h>

#include "tests/support/helpers.h"
#include "tests/support/programs.h"

namespace attnjit::test {

/// A program, one of whose kernels can be replaced by a faulty copy.
class Subject {
 public:
  Subject(Workload workload, const PlanOptions& options)
      : runner_(device(), std::move(workload)), program_(runner_.build(options)) {}

  /// What goes wrong once `from` becomes `to`.
  std::string outcome(const std::string& from, const std::string& to, int skipped = 0) {
    Program faulty = program_;
    return plant_fault(faulty, from, to, skipped) ? runner_.outcome(faulty) : "no such place";
  }

  void check(const std::string& from, const std::string& to, const std::string& report) {
    const std::string found = outcome(from, to);
    const bool is_reported = found.find(report) != std::string::npos;
    CHECK_MESSAGE(is_reported, "'" << to << "' should give '" << report << "', but gives: " << found);
  }

 private:
  ProgramRunner runner_;
  Program program_;
};

}  // namespace attnjit::test
