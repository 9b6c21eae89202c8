// The backward pass, on the device that $ATTNJIT_TEST_DEVICE names.

#include "tests/support/backward.h"

#include <cmath>

#include <doctest/doctest.h>

#include "runtime/device_state.h"
#include "tests/support/allocations.h"
#include "tests/support/launch.h"
#include "tuner/verifier.h"

namespace attnjit::test {
namespace {

bool is_cpu() { return device().state()->backend->target().api == Target::Api::cpu; }

Tensors views_with(const Workload& workload, HostTensors outputs) {
  outputs.insert(workload.inputs.begin(), workload.inputs.end());
  return views_of(outputs);
}

}  // namespace

TEST_SUITE_BEGIN("backward");

TEST_CASE("each gradient can be asked for alone") {
  const Workload workload = backward(learned, "batch=2,q_len=40,kv_len=50,heads=4,kv_heads=2,head_dim=16");
  const HostBinding host(workload);
  const Verifier verifier(host);
  const HostTensors all = workload.make_outputs();
  CHECK(all.size() == 6);
  for (const auto& output : all) {
    const Launch launch(workload, {output});
    const Plan plan = device().plan(workload.spec, launch.tensors);
    CHECK_MESSAGE(verifier.check(launch.run(plan, device().allocate(plan.workspace_bytes()))).failure == "",
                  output.first);
  }
}

TEST_CASE("a gradient has the type and shape of its tensor") {
  const Workload workload = backward(learned, "q_len=8,heads=2,head_dim=8");
  const auto plan_with = [&](const HostTensor& gradient) {
    device().plan(workload.spec, views_with(workload, {{"grad_table", gradient}}));
  };
  check_rejects([&] { plan_with({DType::f32, {1, 33}}); }, "must have the shape of 'table', [2, 33]");
  check_rejects([&] { plan_with({DType::f16, {2, 33}}); }, "'grad_table' must be f32, but is f16");
}

TEST_CASE("a row's NaN reaches only the keys that it sees") {
  for (const char* spec : {"mask = k <= q", "mask = k <= q\nnormalize = none", "dtype = f16\nmask = k <= q"}) {
    for (const char* name : {"q", "grad_out"}) {
      constexpr std::int64_t dim = 8;
      constexpr std::int64_t token = 5;
      Workload workload = backward(spec, "q_len=40,heads=1,head_dim=8", Lengths::equal);
      workload.inputs.at(name).set(token * dim + 2, std::nan(""));
      Runner runner(device(), run_forward(device(), workload));
      const HostTensors& gradients = runner.run(runner.plan());
      for (std::int64_t row = 0; row < 40; ++row) {
        CHECK(std::isnan(gradients.at("grad_q").get(row * dim + 2)) == (row == token));
        for (const char* cache : {"grad_k", "grad_v"})
          CHECK(std::isnan(gradients.at(cache).get(row * dim + 2)) == (row <= token));
      }
    }
  }
}

TEST_CASE("a row without keys may have any grad_out, beside a sink and a gate too") {
  const Workload workload = backward(learned, "q_len=30,kv_len=20,heads=2,head_dim=8", Lengths::equal);
  for (int i = 0; i < 10 * 2 * 8; ++i) workload.inputs.at("grad_out").set(i, std::nan(""));
  Runner runner(device(), workload);
  for (const auto& [name, gradient] : runner.run(runner.plan())) {
    for (std::int64_t i = 0; i < gradient.elements(); ++i) REQUIRE_MESSAGE(std::isfinite(gradient.get(i)), name);
  }
}

TEST_CASE("a gate of zeros has a gradient") {
  Workload workload = backward(learned, "q_len=20,heads=2,head_dim=8");
  fill(workload.inputs.at("gate"), [](std::int64_t) { return 0; });
  workload = run_forward(device(), workload);
  Runner runner(device(), workload);
  const HostTensors& gradients = runner.run(runner.plan());
  CHECK(gradients.at("grad_gate").get(0) != 0);
  CHECK(Verifier(HostBinding(workload)).check(gradients).failure == "");
}

TEST_CASE("the workspace is linear in the length, even beside a bias for every pair") {
  for (const std::string spec :
       {"tensor bias: float[heads, q_len, kv_len]\nscore = s + bias[h, q_idx, k_idx]", learned}) {
    if (spec != learned && device().state()->backend->target().api == Target::Api::webgpu) {
      MESSAGE("skipped: a shader cannot choose to sum in the gradient itself, and so has one copy of the bias");
      continue;
    }
    const Workload workload = backward(spec, "batch=2,q_len=8,heads=2,head_dim=64");
    const auto bytes = [&](std::int64_t length) {
      const Plan plan = Runner(device(), workload).plan({.largest = {2, length, length}});
      return static_cast<double>(plan.workspace_bytes());
    };
    // The mask analysis keeps three numbers for each tile of such a bias.
    CHECK(bytes(1 << 14) < 4.1 * bytes(1 << 12));
  }
}

TEST_CASE("a plan takes any smaller launch, and allocates nothing") {
  const Workload large = backward(learned, "batch=5,q_len=90,kv_len=120,heads=2,head_dim=8");
  const Plan plan = Runner(device(), large).plan({.config = is_cpu() ? "chunk=16" : ""});
  const Buffer workspace = device().allocate(plan.workspace_bytes());
  for (const std::string shape : {"batch=1,q_len=90,kv_len=120", "batch=4,q_len=1,kv_len=7"}) {
    const Workload workload = backward(learned, shape + ",heads=2,head_dim=8");
    const Launch launch(workload, workload.make_outputs());
    CHECK(Verifier(HostBinding(workload)).check(launch.run(plan, workspace)).failure == "");
    const LaunchOptions options{.workspace = workspace.get()};
    const std::size_t before = allocations;
    plan.launch(launch.tensors, options);
    if (is_cpu()) CHECK(allocations == before);  // An emulator's own would count too.
  }
  const Workload longer = backward(learned, "batch=1,q_len=9,kv_len=121,heads=2,head_dim=8");
  check_rejects([&] { Launch(longer, longer.make_outputs()).run(plan, workspace); }, "kv_len is 121");
}

TEST_SUITE_END();

}  // namespace attnjit::test
