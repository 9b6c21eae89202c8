#include "runtime/self_check/self_check.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "runtime/self_check/sample.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/text.h"

namespace attnjit {
namespace {

/// A row's relative Euclidean error: several times what the rounding of the products' type gives.
double tolerance_of(const Problem& problem) { return problem.may_compute_in_e4m3() ? 0.2 : 0.02; }

constexpr double least_size = 0.05;  ///< An element counts as this large, since its terms may cancel.
constexpr std::string_view passed = "passed";
constexpr std::string_view failed = "failed: ";

/// The best config of each family, up to the first family that needs no check.
std::vector<Candidate> contenders(std::span<const Candidate> ranked) {
  std::vector<Candidate> best;
  for (const Candidate& candidate : ranked) {
    if (std::ranges::count(best, candidate.family, &Candidate::family) == 0) best.push_back(candidate);
    if (!candidate.family->needs_self_check()) break;
  }
  return best;
}

bool agree(const std::vector<double>& expected, const std::vector<double>& found, double tolerance) {
  double error = 0;
  double size = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    error = std::hypot(error, expected[i] - found[i]);
    size = std::hypot(size, expected[i], least_size);
  }
  return error <= tolerance * size;
}

std::string difference(const Sample::Rows& expected, const Sample::Rows& found, double tolerance) {
  std::size_t wrong = 0;
  for (std::size_t row = 0; row < expected.size(); ++row) wrong += agree(expected[row], found[row], tolerance) ? 0 : 1;
  return wrong == 0 ? "" : fmt::format("{} of {} rows are wrong", wrong, expected.size());
}

/// What is wrong with `suspect`, or nothing. Throws where something else is at fault, such as a lack of memory.
std::string run_check(const Device& device, const Sample& sample, const Program& suspect, double tolerance) {
  const Program trusted = sample.trusted();
  const auto stream = device.state()->backend->open_side_stream();
  const Sample::Placed placed(sample, device, *stream, {trusted, suspect});
  const Sample::Rows expected = placed.run(placed.load(trusted));
  // In strict mode, a kernel that is missing says nothing of its family.
  std::optional<Plan> plan;
  if (device.state()->kernels.is_strict()) plan = placed.load(suspect);
  try {
    return difference(expected, placed.run(plan ? *plan : placed.load(suspect)), tolerance);
  } catch (const Error& error) {
    return error.what();
  }
}

/// Named after all that decides a verdict, so that an emulator's, an older system's or an older skeleton's never
/// counts.
std::filesystem::path verdict_file(const Device::State& device, const Family& family, const Program& program) {
  const Backend& backend = *device.backend;
  std::string key = fmt::format("{}\n{}\n{}\n{}\n{}\n", backend.target().name, backend.target().architecture,
                                backend.is_emulated(), backend.driver(), family.name());
  try {
    key += backend.compiler();
  } catch (const Error&) {
    key += "packed kernels alone";
  }
  for (const Step& step : program.steps) key += source_digest(step);
  return device.self_checks.folder / fmt::format("{}-{}", family.name(), digest(key));
}

std::optional<std::string> read_fault(const std::filesystem::path& file) {
  try {
    const std::string text = read_file(file);
    if (text == passed) return "";
    if (text.starts_with(failed) && text != failed) return text.substr(failed.size());
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void write_fault(const std::filesystem::path& file, const std::string& fault) {
  try {
    create_directories(file.parent_path());
    write_file(file, {fault.empty() ? passed : failed, fault});
  } catch (const std::runtime_error&) {
    return;  // The next process checks again.
  }
}

std::string find_fault(const Device& device, const Request& request, const Candidate& candidate) {
  SelfCheckMemory& memory = device.state()->self_checks;
  const std::string key = fmt::format("{} {} {} {}\n{}", candidate.family->name(), candidate.config.text(),
                                      name_of(request.phase), request.batch_invariant, sample_spec(request.problem));
  const std::scoped_lock lock(memory.mutex);
  if (const auto known = memory.faults.find(key); known != memory.faults.end()) return known->second;
  const Sample sample(request, candidate);
  const Program suspect = sample.suspect();
  const std::filesystem::path file = verdict_file(*device.state(), *candidate.family, suspect);
  std::optional<std::string> fault = read_fault(file);
  if (!fault) {
    fault = run_check(device, sample, suspect, tolerance_of(request.problem));
    write_fault(file, *fault);
  }
  return memory.faults[key] = *fault;
}

bool passes(const Device& device, const Request& request, const Candidate& candidate) {
  const std::string subject = fmt::format("the kernel family '{}'", candidate.family->name());
  std::string fault;
  try {
    fault = find_fault(device, request, candidate);
  } catch (const Error& error) {
    const std::string message = fmt::format("cannot check {} on {}: {}", subject, request.target.name, error.what());
    // Another family's bits would differ from those of a plan made when the check can run.
    if (request.batch_invariant) fail("{}", message);
    warn(message + "; taking the next family");
    return false;
  }
  if (fault.empty()) return true;
  warn(fmt::format("{} failed its self-check on {}, so plans take the next family; delete '{}' to check again: {}",
                   subject, request.target.name, device.state()->self_checks.folder.string(), fault));
  return false;
}

}  // namespace

Candidate first_sound(const Device& device, const Request& request, std::span<const Candidate> ranked) {
  for (const Candidate& candidate : contenders(ranked)) {
    if (!candidate.family->needs_self_check() || passes(device, request, candidate)) return candidate;
  }
  unsupported("no kernel family that applies has passed its self-check on {}; name a family to take it unchecked",
              request.target.name);
}

std::vector<Step> steps_of_first_sound(const Request& request, std::span<const Candidate> ranked) {
  std::vector<Step> steps;
  const auto add = [&](const Program& program) {
    steps.insert(steps.end(), program.steps.begin(), program.steps.end());
  };
  for (const Candidate& candidate : contenders(ranked)) {
    add(candidate.family->build(request, candidate.config));
    if (!candidate.family->needs_self_check()) continue;
    try {
      const Sample sample(request, candidate);
      add(sample.suspect());
      add(sample.trusted());
    } catch (const Error&) {
      continue;  // Nor can a plan check it, and so it takes the next.
    }
  }
  return steps;
}

}  // namespace attnjit
