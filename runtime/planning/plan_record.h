#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "attnjit/plan.h"
#include "generator/candidates.h"

namespace attnjit {

/// Enough of a plan to tune or compile its kernels in another process. It holds the spec's text, but no tensor's data.
struct PlanRecord {
  /// `alignment` is that of the device that the problem is wanted for.
  static PlanRecord parse(std::string_view text, std::size_t alignment);
  /// One line of JSON, the same for equal records.
  std::string text() const;

  Problem problem;
  std::vector<Sizes> sizes{};  ///< What the plan looks up, for each of its phases.
  Restriction restriction{};
  bool deterministic = false;
  Params params{};  ///< Typical values.
};

/// A spec that was given no name goes by its first comment, or else by its statements.
std::string readable_name(const Definition& definition);

/// The dims that tensors decide, by the names that a shape gives them.
KnownDims tensor_dims(const Problem& problem);

/// Appends the record to the file that $ATTNJIT_RECORD names, if any, once in a process. A failure is a warning.
void log_plan(const PlanRecord& record);

/// The distinct records of such a file, in its order. One that is cut short is passed over with a warning.
std::vector<PlanRecord> read_plan_log(const std::filesystem::path& path, std::size_t alignment);

}  // namespace attnjit
