#include "tuner/inspection/explanation.h"

#include <algorithm>
#include <ranges>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "generator/backends.h"
#include "generator/problem/identity.h"
#include "runtime/planning/plan_record.h"
#include "support/errors.h"
#include "tuner/inspection/mask_picture.h"

namespace attnjit {
namespace {

std::string reason_against(const Family& family, const Request& request, const Selection& selection) {
  if (std::string objection = objection_to(family, request); !objection.empty()) return objection;
  if (selection.source != "heuristic") return fmt::format("it applies, but the choice is {}", selection.source);
  const Candidate best = find_candidate(request, family.name(), "");
  if (best.family == nullptr) return "none of its configs fits";
  const Candidate& chosen = selection.candidate;
  return fmt::format("the cost model puts it at {:.2f} times the time",
                     family.cost(request, best.config) / chosen.family->cost(request, chosen.config));
}

void check_within(std::string_view what, std::int64_t index, std::int64_t count) {
  if (index < 0 || index >= count) reject("the {} must be from 0 to {}, but is {}", what, count - 1, index);
}

std::string counts_of(const TileSurvey& survey) {
  return fmt::format("{} empty, {} partial, {} full{}", survey.counts[0], survey.counts[1], survey.counts[2],
                     survey.is_estimated ? " (estimated from a sample of rows)" : "");
}

}  // namespace

Explanation::Explanation(const Device& device, const Request& request, const Selection& selection)
    : spec(readable_name(*request.problem.definition)),
      dims(dims_of(request.problem)),
      device_info(device.info()),
      phase(request.phase),
      choice{std::string(name_of(phase)), std::string(selection.candidate.family->name()),
             selection.candidate.config.text(), selection.source},
      tile(selection.candidate.family->tile(request, selection.candidate.config)) {
  for (const Family* family : families_of(request.target)) {
    if (family != selection.candidate.family)
      reasons.emplace_back(family->name(), reason_against(*family, request, selection));
  }
}

void Explanation::examine(const HostBinding& host, const Focus& wanted) {
  focus = wanted;
  const std::int64_t batch = host.binding().sizes().batch;
  if (batch == 0 || !host.problem().has_queries()) return;
  check_within("sequence", focus.sequence, batch);
  check_within("head", focus.head, host.problem().geometry.heads);
  TileMap map(host, tile, summary_budget(phase));
  Tile all = map.sequence(focus.sequence);
  if (all.q_hi < all.q_lo || all.k_hi < all.k_lo) {
    notes.push_back(fmt::format("Sequence {} has no {}.", focus.sequence, all.q_hi < all.q_lo ? "queries" : "keys"));
    return;
  }
  all.h_lo = focus.head / tile.heads * tile.heads;
  all.h_hi = std::min(all.h_hi, all.h_lo + tile.heads - 1);
  survey = survey_tiles(map, all, tile, host.problem().modes().sparse);
  if (const TokenOrder& order = tile.order; !order.is_natural()) {
    notes.push_back(fmt::format("Tokens are taken in boxes of {} x {}, on a grid of n x {}.", order.height(),
                                fmt::join(std::views::reverse(order.box), " x "),
                                fmt::join(std::views::reverse(order.grid), " x ")));
  }
  if (survey->sampled_empty > 0) {
    notes.push_back(
        fmt::format("The analysis gave up on parts of the mask: {} of {} sampled partial tiles are in fact empty.",
                    survey->sampled_empty, survey->sampled));
  }
  if (focus.draws) rasters = rasterise_mask(host, map, all, focus.head, tile);
}

std::string Explanation::text() const {
  std::string text =
      fmt::format("spec    {} ({})\ndevice  {} ({})\nfamily  {} (for {})\nconfig  {} ({})", spec, dims, device_info.id,
                  device_info.name, choice.family, choice.phase, choice.config, choice.source);
  for (const auto& [family, reason] : reasons) text += fmt::format("\nnot {}: {}", family, reason);
  if (!notes.empty()) text += fmt::format("\n\n{}", fmt::join(notes, "\n"));
  if (!survey) return text;
  text += fmt::format(
      "\n\nTiles of {} queries by {} keys in sequence {}, head {}, {} by {} to a mark (. empty, + partial, # full):\n",
      tile.queries, tile.keys, focus.sequence, focus.head, survey->rows_per_line, survey->columns_per_mark);
  for (const auto& [first_query, marks] : survey->lines) text += fmt::format("{:>8} {}\n", first_query, marks);
  return text + counts_of(*survey);
}

std::string Explanation::json() const {
  using Json = nlohmann::ordered_json;
  Json all = {{"spec", spec},
              {"dims", dims},
              {"device", device_info.id},
              {"device_name", device_info.name},
              {"phase", choice.phase},
              {"family", choice.family},
              {"config", choice.config},
              {"config_source", choice.source},
              {"reasons", Json::object()},
              {"tiles", nullptr},
              {"notes", notes}};
  for (const auto& [family, reason] : reasons) all["reasons"][family] = reason;
  if (survey) {
    all["tiles"] = {{"sequence", focus.sequence}, {"head", focus.head},
                    {"queries", tile.queries},    {"keys", tile.keys},
                    {"empty", survey->counts[0]}, {"partial", survey->counts[1]},
                    {"full", survey->counts[2]},  {"estimated", survey->is_estimated}};
  }
  return all.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string Explanation::svg() const {
  std::vector<std::string> caption = {
      fmt::format("{} on {}", dims, device_info.id),
      fmt::format("{} {} ({}, for {})", choice.family, choice.config, choice.source, choice.phase)};
  if (survey) {
    caption.push_back(fmt::format("Sequence {}, head {}. Tiles of {} queries by {} keys: {}.", focus.sequence,
                                  focus.head, tile.queries, tile.keys, counts_of(*survey)));
  }
  caption.insert(caption.end(), notes.begin(), notes.end());
  return mask_picture(spec, caption, rasters);
}

}  // namespace attnjit
