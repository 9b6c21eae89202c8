#include "generator/candidates.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "generator/backends.h"
#include "generator/language/settings.h"
#include "support/errors.h"
#include "support/text.h"

namespace attnjit {
namespace {

std::string range_objection(const std::vector<Knob>& knobs, const Config& config) {
  for (const auto& [name, value] : config.values()) {
    const auto knob = std::ranges::find(knobs, name, &Knob::name);
    if (knob == knobs.end()) {
      std::vector<std::string> names;
      names.reserve(knobs.size());
      for (const Knob& known : knobs) names.push_back(known.name);
      return fmt::format("it has no knob '{}', only {}{}", name, fmt::join(names, ", "), suggestion(name, names));
    }
    if (value < knob->least || value > knob->most)
      return fmt::format("{} must be from {} to {}, but is {}", name, knob->least, knob->most, value);
  }
  return {};
}

/// The families that $ATTNJIT_EXCLUDE names. They may be of any back end, since a process may use several.
std::vector<std::string> excluded_families() {
  std::vector<std::string> excluded = split(environment("ATTNJIT_EXCLUDE").value_or(""), ',');
  if (excluded.empty()) return excluded;
  std::vector<std::string> known;
  for (const Generator& generator : generators()) {
    for (const Family* family : generator.families) known.emplace_back(family->name());
  }
  for (const std::string& name : excluded) {
    if (std::ranges::count(known, name) == 0)
      reject("ATTNJIT_EXCLUDE names '{}', which is no kernel family{}", name, suggestion(name, known));
  }
  return excluded;
}

using Ranking = std::vector<std::pair<double, Candidate>>;

/// Adds the family's legal completions of `given` to `ranking`, and returns an objection if there is none.
std::string rank_family(const Family& family, const Request& request, const Config& given, Ranking& ranking) {
  if (std::string objection = objection_to(family, request); !objection.empty()) return objection;
  std::vector<Knob> knobs = family.knobs(request);
  if (std::string objection = range_objection(knobs, given); !objection.empty()) return objection;
  std::size_t combinations = 1;
  for (Knob& knob : knobs) {
    if (given.values().contains(knob.name)) knob.swept = {given[knob.name]};
    combinations *= knob.swept.size();
  }
  const std::size_t before = ranking.size();
  std::string first_objection;
  Config config;
  for (std::size_t combination = 0; combination < combinations; ++combination) {
    std::size_t rest = combination;
    for (const Knob& knob : knobs) {
      config.set(knob.name, knob.swept[rest % knob.swept.size()]);
      rest /= knob.swept.size();
    }
    const std::string objection = family.config_objection(request, config);
    if (objection.empty()) ranking.emplace_back(family.cost(request, config), Candidate{&family, config});
    if (first_objection.empty()) first_objection = objection;
  }
  return ranking.size() > before ? "" : first_objection;
}

}  // namespace

std::span<const Family* const> families_of(const Target& target) {
  const Generator& generator = generator_of(target);
  return target.warp_size == 64 ? generator.wave64_families : generator.families;
}

std::string objection_to(const Family& family, const Request& request) {
  if (std::ranges::count(excluded_families(), family.name()) != 0) return "ATTNJIT_EXCLUDE names it";
  if (family.pass() == request.problem.modes().pass) return family.objection(request);
  if (family.pass() != Pass::forward) return fmt::format("it is for kind = {}", name_of(family.pass()));
  return fmt::format("it has no kernel for kind = {}", kind_name(request.problem.modes()));
}

std::vector<Candidate> list_candidates(const Request& request, const Restriction& restriction) {
  Ranking ranking;
  std::vector<std::string> names;
  std::string reasons;
  for (const Family* family : families_of(request.target)) {
    names.emplace_back(family->name());
    if (!restriction.family.empty() && restriction.family != family->name()) continue;
    reasons += fmt::format("\n  {}: {}", family->name(), rank_family(*family, request, restriction.config, ranking));
  }
  if (reasons.empty()) {
    reject("there is no kernel family '{}' for {}, only {}{}", restriction.family, request.target.name,
           fmt::join(names, ", "), suggestion(restriction.family, names));
  }
  if (ranking.empty() && restriction.empty())
    unsupported("no kernel family runs this on {}:{}", request.target.name, reasons);
  if (ranking.empty()) reject("the given family or config does not apply:{}", reasons);
  std::ranges::stable_sort(ranking, {}, &Ranking::value_type::first);
  std::vector<Candidate> candidates;
  candidates.reserve(ranking.size());
  for (auto& entry : ranking) candidates.push_back(std::move(entry.second));
  return candidates;
}

Candidate find_candidate(const Request& request, std::string_view family, std::string_view config) {
  try {
    // Knobs that are newer than the record take the cost model's values.
    return list_candidates(request, {std::string(family), Config::parse(config)}).front();
  } catch (const Error&) {
    return {};
  }
}

Phase phase_of(const Problem& problem, const Sizes& sizes) {
  if (problem.modes().pass != Pass::forward) return Phase::prefill;
  const bool ragged = problem.modes().q_layout == Layout::ragged;
  const std::int64_t sequences = ragged ? std::max<std::int64_t>(sizes.batch, 1) : 1;
  return sizes.query_tokens <= sequences * most_decode_tokens(problem) ? Phase::decode : Phase::prefill;
}

}  // namespace attnjit
