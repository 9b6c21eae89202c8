// Values at the edges of f32, through every family of the device that `device()` names.

#include <cmath>

#include <doctest/doctest.h>

#include "support/errors.h"
#include "tests/helpers.h"
#include "tuner/runner.h"

namespace attnjit::test {
namespace {

/// Calls `check` with the `out` of each family.
void for_each_output(const Workload& workload, const std::function<void(const HostTensor&)>& check,
                     const std::string& config = "") {
  INFO(workload.spec.definition()->sources.front().text);
  Runner runner(device(), workload);
  for (const std::string& family : families_for(workload)) {
    INFO(family);
    check(runner.run(runner.plan({.family = family, .config = config})).at("out"));
  }
}

/// How many elements lie further than `tolerance`, relatively, from `expected`.
std::int64_t count_unlike(const HostTensor& out, double expected, double tolerance) {
  std::int64_t count = 0;
  for (std::int64_t i = 0; i < out.elements(); ++i) count += std::abs(out.get(i) / expected - 1) <= tolerance ? 0 : 1;
  return count;
}

}  // namespace

TEST_SUITE_BEGIN("numerics");

TEST_CASE("equal scores weigh alike, however large") {
  constexpr int dim = 64;
  for (const auto& [spec, largest] : {std::pair{"dtype = f16", 30000.0}, {"dtype = bf16\nscale = 0.3", 150000.0}}) {
    const Workload workload = make(spec, fmt::format("q_len=2,kv_len=3,heads=1,head_dim={}", dim), Lengths::equal);
    fill(workload.inputs.at("v"),
         [](std::int64_t i) { return std::array{1, 2, 6}[static_cast<std::size_t>(i / dim)]; });
    for (const double size : {largest, -largest, largest / 7, largest / 50}) {
      INFO(size);
      fill(workload.inputs.at("q"), [&](std::int64_t) { return std::abs(size); });
      fill(workload.inputs.at("k"), [&](std::int64_t) { return size; });
      for_each_output(workload, [](const HostTensor& out) { CHECK(count_unlike(out, 3, 2.5e-3) == 0); });
    }
  }
}

TEST_SUITE_END();

}  // namespace attnjit::test
