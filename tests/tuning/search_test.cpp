#define DOCTEST_CONFIG_IMPLEMENT_WITH_MAIN

#include "tuner/search/search.h"

#include <algorithm>
#include <fstream>
#include <map>
#include <set>

#include <doctest/doctest.h>

#include "tuner/search/significance.h"

namespace attnjit::test {
namespace {

struct Sweep {
  std::vector<Search::Point> points;
  std::vector<double> ms;
};

/// What record_sweeps.py measured.
std::map<std::string, Sweep> recorded_sweeps() {
  std::map<std::string, Sweep> sweeps;
  std::ifstream file(ATTNJIT_SWEEPS);
  std::string name, family, config;
  for (double cost = 0, ms = 0; file >> name >> family >> config >> cost >> ms;) {
    sweeps[name].points.push_back({family, Config::parse(config), cost});
    sweeps[name].ms.push_back(ms);
  }
  REQUIRE(sweeps.size() >= 3);
  return sweeps;
}

/// The best time found, over the best there is. Like the tuner, it starts with the default.
double regret(const Sweep& sweep, std::size_t trials, std::size_t batch) {
  Search search(sweep.points);
  const auto cheapest = std::ranges::min_element(sweep.points, {}, &Search::Point::cost) - sweep.points.begin();
  std::vector<double> found;
  for (std::vector next = {static_cast<std::size_t>(cheapest)}; !next.empty();
       next = search.propose(std::min(batch, trials - found.size()))) {
    for (const std::size_t point : next) search.record(point, found.emplace_back(sweep.ms[point]));
  }
  return std::ranges::min(found) / std::ranges::min(sweep.ms);
}

}  // namespace

TEST_CASE("on recorded sweeps, a fifth of the trials comes within 3% of the best") {
  for (const auto& entry : recorded_sweeps()) {
    for (const std::size_t batch : {2, 4, 8}) {
      INFO(entry.first, " in batches of ", batch);
      CHECK(regret(entry.second, entry.second.ms.size() / 5, batch) <= 1.03);
    }
  }
}

TEST_CASE("the results of another shape guide the first trials, whatever their scale") {
  for (const auto& entry : recorded_sweeps()) {
    const Sweep& sweep = entry.second;
    Search search(sweep.points);
    for (std::size_t point = 0; point < sweep.ms.size(); ++point) search.record(point, 7 * sweep.ms[point]);
    search.carry_over();
    std::vector<double> found;
    for (const std::size_t point : search.propose(4)) found.push_back(sweep.ms[point]);
    INFO(entry.first);
    CHECK(std::ranges::min(found) / std::ranges::min(sweep.ms) <= 1.03);
  }
}

TEST_CASE("every point is proposed once, even if some fail") {
  const Sweep sweep = recorded_sweeps().begin()->second;
  Search search(sweep.points);
  std::set<std::size_t> tried;
  for (auto next = search.propose(3); !next.empty(); next = search.propose(3)) {
    for (const std::size_t point : next) {
      REQUIRE(tried.insert(point).second);
      search.record(point, point % 3 == 0 ? std::nullopt : std::optional(sweep.ms[point]));
    }
  }
  CHECK(tried.size() == sweep.points.size());
}

TEST_CASE("a winner must beat the default beyond the noise") {
  const std::vector<double> drifting = {10, 12, 14, 16, 18, 20, 22};
  CHECK(beats({9.5, 11.4, 13.3, 15.2, 17.1, 19, 20.9}, drifting));
  CHECK_FALSE(beats({9.9, 11.9, 13.9, 15.9, 17.9, 19.9, 21.9}, drifting));  // Steady, but too small.
  CHECK_FALSE(beats({8, 15, 11, 19, 14, 23, 18}, drifting));                // Large, but unsteady.
  CHECK_FALSE(beats({5, 5, 5}, {10, 10, 10}));                              // Too few rounds to tell.
}

TEST_CASE("waiting for a busy core is no reason to lose") {
  const std::vector<double> stalled = {25, 24, 25, 0.2, 25, 26, 25, 24, 25};
  CHECK_FALSE(beats(std::vector(9, 2.2), stalled));
  CHECK(beats(std::vector(9, 0.1), stalled));
  CHECK(speed_up(std::vector(9, 0.1), stalled) == doctest::Approx(2));
}

}  // namespace attnjit::test
