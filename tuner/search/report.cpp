#include "tuner/search/report.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "generator/language/definition.h"
#include "support/errors.h"
#include "tuner/markup.h"
#include "tuner/runner.h"
#include "tuner/search/chart.h"

namespace attnjit {
namespace {

constexpr std::string_view page_head = R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>attnjit tuning report</title>
<style>
:root { color-scheme: light dark; --accent: #2a78c8; --line: #8885 }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 64rem; margin: 2rem auto; padding: 0 1rem;
  overflow-wrap: break-word }
h2 { margin-top: 2.5rem }
table { border-collapse: collapse; margin: .75rem 0; display: block; overflow-x: auto }
th, td { padding: .25rem .6rem; border-bottom: 1px solid var(--line); text-align: left; vertical-align: top }
th, .whole { white-space: nowrap }
pre { padding: .6rem .8rem; background: #8882; overflow-x: auto }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums }
.bar { display: inline-block; height: .7em; margin-right: .4em; background: var(--accent) }
svg { width: 100%; max-width: 720px; font-size: 12px }
svg text { fill: currentColor } .label { stroke: Canvas; stroke-width: 4px; paint-order: stroke }
.grid { stroke: var(--line) } .roof { stroke: currentColor; fill: none } .leader { stroke: #888 }
.trial { fill: #8888 } .winner { fill: var(--accent) }
</style>
<h1>attnjit tuning report</h1>
)";

/// A config or a shape, which may wrap only after a comma or at a space.
std::string listed(std::string_view text) {
  std::string html;
  for (const char each : escape(text)) html += each == ',' ? std::string(",<wbr>") : std::string(1, each);
  return html;
}

std::string bar(double ratio) {
  return fmt::format(R"(<span class="bar" style="width:{:.0f}px"></span>{:.2f}x)", std::min(ratio, 4.0) * 50, ratio);
}

std::string dot(double x, double y, bool winner, std::string_view title) {
  return fmt::format(R"(<circle class="{}" cx="{:.1f}" cy="{:.1f}" r="{}"><title>{}</title></circle>)",
                     winner ? "winner" : "trial", x, y, winner ? 6 : 4, escape(title));
}

std::string speed_ups(const std::vector<JobResult>& results) {
  std::string html = R"(<h2>Speed-ups</h2>
<table><tr><th class="number">Job<th>Work<th>Device<th>Winner<th class="number">Default, ms<th class="number">Tuned, ms
<th>Speed-up
)";
  int number = 0;
  for (const JobResult& result : results) {
    html +=
        fmt::format(R"(<tr><td class="number">{}<td>{}<td>{})", ++number, listed(result.label), escape(result.device));
    if (!result.outcome) {
      html += fmt::format("<td colspan=\"4\">Failed: {}\n", escape(result.failure));
      continue;
    }
    const Winner& winner = result.outcome->winner;
    html += fmt::format(R"(<td>{} {}<td class="number">{}<td class="number">{}<td class="whole">{})"
                        "\n",
                        escape(winner.family), listed(winner.config), decimal(winner.default_ms), decimal(winner.ms),
                        bar(winner.default_ms / winner.ms));
  }
  return html + "</table>\n";
}

std::string roofline(const std::vector<JobResult>& results, Peaks peaks) {
  struct Point {
    int number;
    std::string label;
    double intensity, tflops;
  };
  std::vector<Point> points;
  Peaks seen;
  for (int number = 0; const JobResult& result : results) {
    ++number;
    if (!result.outcome || result.outcome->work.flops <= 0) continue;
    const auto [flops, bytes] = result.outcome->work;
    const double ms = result.outcome->winner.ms;
    points.push_back({number, result.label, flops / bytes, flops / ms / 1e9});
    seen = {std::max(seen.tflops, flops / ms / 1e9), std::max(seen.gbps, bytes / ms / 1e6)};
  }
  if (points.empty()) return {};
  const bool is_small = std::max(peaks.tflops, seen.tflops) < 10;
  const std::string_view unit = is_small ? "GFLOP/s" : "TFLOP/s";
  const double units = is_small ? 1e3 : 1;  // In a TFLOP/s.
  const double tflops = peaks.tflops > 0 ? peaks.tflops : seen.tflops;
  const double gbps = peaks.gbps > 0 ? peaks.gbps : seen.gbps;
  const double ridge = tflops * 1e3 / gbps;
  const auto [leftmost, rightmost] = std::ranges::minmax(points, {}, &Point::intensity);
  const LogScale x{std::min(ridge, leftmost.intensity) / 4, std::max(ridge, rightmost.intensity) * 4, 80, 690};
  const double lowest_roof = tflops * x.least / ridge;
  const LogScale y{std::min(lowest_roof, std::ranges::min(points, {}, &Point::tflops).tflops / 2) * units,
                   std::max(tflops, seen.tflops) * 2 * units, 340, 8};

  std::string svg = horizontal_axis(x, y.to, y.from, "FLOP for each byte") + vertical_axis(y, x.from, x.to, unit);
  svg += fmt::format(R"(<path class="roof" d="M{} {:.1f}L{:.1f} {:.1f}H{}"/>)", x.from, y(lowest_roof * units),
                     x(ridge), y(tflops * units), x.to);
  std::vector<Mark> marks;
  for (const Point& point : points) {
    const std::string full = fmt::format("{}. {}", point.number, point.label);
    const Mark& mark =
        marks.emplace_back(Mark{x(point.intensity),
                                y(point.tflops * units),
                                {full, full.substr(0, full.rfind(" batch=")), fmt::to_string(point.number)}});
    svg += dot(mark.x, mark.y, true, fmt::format("{}: {} {}", full, decimal(point.tflops * units), unit));
  }
  const auto origin = [](double given) {
    return given > 0 ? "given" : "the highest in this run, not the device's peak";
  };
  return fmt::format(
      "<h2>Roofline</h2>\n<p>The roofs are {} {} ({}) and {} GB/s ({}).</p>\n"
      "<svg viewBox=\"0 0 720 380\" role=\"img\" aria-label=\"Roofline\">{}{}</svg>\n",
      decimal(tflops * units), unit, origin(peaks.tflops), decimal(gbps), origin(peaks.gbps), svg,
      label_marks(marks, {x.from, y.to, 720, y.from}));
}

/// `passed` is sorted by time, here and below.
std::string spread(const std::vector<Trial>& passed, const Winner& winner) {
  const bool is_short = passed.back().result.ms < 1;
  const std::string_view unit = is_short ? "µs" : "ms";
  const auto time_of = [&](const Trial& trial) { return trial.result.ms * (is_short ? 1e3 : 1); };
  const LogScale x{time_of(passed.front()) / 1.02, time_of(passed.back()) * 1.02, 30, 690};
  std::string svg = horizontal_axis(x, 8, 70, unit);
  int row = 0;
  for (const Trial& trial : passed) {
    svg += dot(x(time_of(trial)), 16 + row++ % 5 * 11, trial.family == winner.family && trial.config == winner.config,
               fmt::format("{} {}: {} {}", trial.family, trial.config, decimal(time_of(trial)), unit));
  }
  return fmt::format(
      "<h3>Spread</h3>\n<p>The time of each trial. The large dot is the winner of the final comparison.</p>\n"
      "<svg viewBox=\"0 0 720 110\" role=\"img\" aria-label=\"The time of each trial\">{}</svg>\n",
      svg);
}

std::string effects(const std::vector<Trial>& passed) {
  std::map<std::pair<std::string, std::string>, std::map<int, std::vector<double>>> ratios;
  for (const Trial& trial : passed) {
    const Config config = Config::parse(trial.config);
    for (const auto& [knob, value] : config.values())
      ratios[{trial.family, knob}][value].push_back(trial.result.ms / passed.front().result.ms);
  }
  std::string html =
      "<h3>Effect of each parameter</h3>\n<p>Times as multiples of the fastest trial.</p>\n"
      "<table><tr><th>Family<th>Parameter<th class=\"number\">Value<th class=\"number\">Trials<th>Best<th>Median\n";
  for (const auto& [parameter, values] : ratios) {
    for (const auto& [value, found] : values) {
      html += fmt::format(
          R"(<tr><td>{}<td>{}<td class="number">{}<td class="number">{}<td class="whole">{}<td class="whole">{})"
          "\n",
          escape(parameter.first), escape(parameter.second), value, found.size(), bar(found.front()),
          bar(median(found)));
    }
  }
  return html + "</table>\n";
}

std::string spec_of(const JobResult& result) {
  std::string given;
  for (const auto& [name, value] : result.spec->overrides) given += fmt::format(" -D {}={}", name, value);
  for (const auto& [name, value] : result.params) given += fmt::format(" -P {}={}", name, value);
  const std::string& text = result.spec->sources.front().text;
  return fmt::format("<pre>{}</pre>\n{}", text.empty() ? "# Plain attention" : escape(text),
                     given.empty() ? "" : fmt::format("<p>With<code>{}</code></p>\n", escape(given)));
}

std::string sweep(const Outcome& outcome) {
  std::vector<Trial> passed;
  std::string failures;
  for (const Trial& trial : outcome.trials) {
    if (trial.result.ok()) {
      passed.push_back(trial);
    } else {
      failures += fmt::format("<tr><td>{} {}<td>{}<td>{}\n", escape(trial.family), listed(trial.config),
                              escape(trial.result.status), escape(trial.result.detail));
    }
  }
  std::ranges::stable_sort(passed, {}, [](const Trial& trial) { return trial.result.ms; });
  const TuningKey& key = outcome.winner.key;
  return fmt::format("<p>{} on {} x{}. {} of {} candidates tried.</p>\n{}{}{}", escape(key.dims), escape(key.device),
                     key.workers, outcome.trials.size(), outcome.candidates, spread(passed, outcome.winner),
                     effects(passed), failures.empty() ? "" : "<h3>Failures</h3>\n<table>" + failures + "</table>\n");
}

}  // namespace

std::string html_report(const std::vector<JobResult>& results, Peaks peaks) {
  std::string html = std::string(page_head) + speed_ups(results) + roofline(results, peaks);
  for (int number = 0; const JobResult& result : results) {
    html += fmt::format(
        "<h2>{}. {}</h2>\n{}{}", ++number, listed(result.label), spec_of(result),
        result.outcome ? sweep(*result.outcome) : fmt::format("<p>Failed: {}</p>\n", escape(result.failure)));
  }
  return html + "</html>\n";
}

}  // namespace attnjit
