// What only CUDA's backward pass has, on the sm_90 device, real or emulated, in $ATTNJIT_TEST_DEVICE.

#include "tests/support/backward.h"

#include <doctest/doctest.h>

#include "runtime/device_state.h"
#include "runtime/self_check/self_check.h"
#include "tests/gpu/graphs.h"
#include "tests/support/planted.h"
#include "tests/support/programs.h"

namespace attnjit::test {
namespace {

constexpr const char* causal = "dtype = bf16\nmask = k <= q";
std::string tiles(const std::string& dim) { return "batch=2,q_len=270,kv_len=300,heads=2,kv_heads=1,head_dim=" + dim; }

}  // namespace

TEST_SUITE_BEGIN("hopper_backward");

TEST_CASE("the fused and the separate sweeps are right under each schedule") {
  for (const std::string dim : {"64", "128"}) {
    const Workload workload = backward(causal, tiles(dim));
    for (const char* config : {"fused=1", "fused=0"}) {
      for (int schedule = 0; schedule < rounds(1, 4); ++schedule) {
        setenv("ATTNJIT_EMULATE_SCHEDULE", std::to_string(3 - schedule).c_str(), 1);
        CHECK_MESSAGE(mismatch(workload, {.family = "wgmma_backward", .config = config}) == "", dim, config, schedule);
      }
    }
  }
}

TEST_CASE("the fused sweep is the default, but not in deterministic mode") {
  const Target& target = device().state()->backend->target();
  const Problem problem = make_problem(Spec::parse(causal, {{"kind", "backward"}}), Shape::parse(tiles("128")));
  CHECK(list_candidates({problem, target, Phase::prefill}).front().config["fused"] == 1);
  const Request deterministic{problem, target, Phase::prefill, true};
  CHECK(list_candidates(deterministic).front().config["fused"] == 0);
  check_rejects([&] { list_candidates(deterministic, {"wgmma_backward", Config::parse("fused=1")}); }, "deterministic");
}

TEST_CASE("a captured graph gives the new gradients when the lengths change") {
  // Without a softmax there is no `lse`, which would belong to the first lengths.
  check_replays(backward(std::string(causal) + "\nnormalize = none", tiles("128")), {}, {{300, 3}, {0, 129}});
}

TEST_CASE("the self-check passes the fused sweep, and fails one that loses a product") {
  const Target& target = device().state()->backend->target();
  const Problem problem = make_problem(Spec::parse(causal, {{"kind", "backward"}}), Shape::parse(tiles("128")));
  const Request request{problem, target, Phase::prefill};
  const std::vector<Candidate> ranked = list_candidates(request);
  CHECK(first_sound(device(), request, ranked) == ranked.front());

  const Planted planted(*ranked.front().family, [](const Family& real, const Request& sample, const Config& config) {
    Program program = real.build(sample, config);
    REQUIRE(plant_fault(program, "right.at(offset), step > 0)", "right.at(offset), step > 1)"));
    return program;
  });
  std::vector<Candidate> with_fault = {{&planted, ranked.front().config}};
  with_fault.push_back(list_candidates(request, {"mma_backward"}).front());
  std::string warning;
  set_warning_handler([&](const std::string& message) { warning = message; });
  CHECK(first_sound(device(), request, with_fault) == with_fault.back());
  set_warning_handler({});
  CHECK(warning.find("rows are wrong") != std::string::npos);
}

TEST_SUITE_END();

}  // namespace attnjit::test
