#include <doctest/doctest.h>

#include "tests/support/backward.h"
#include "tuner/verifier.h"

namespace attnjit::test {

TEST_SUITE_BEGIN("cpu");

TEST_CASE("the bits do not depend on the threads, and so not on the chunks") {
  for (const std::string spec : {"mask = k <= q", "q_layout = ragged\nkv_layout = ragged", learned}) {
    const Workload workload = backward(spec, "batch=2,q_len=150,kv_len=170,heads=3,kv_heads=1,head_dim=16");
    const PlanOptions options{.config = "tile_q=24,tile_k=16,chunk=16"};
    Runner alone(Device::open("cpu", {.threads = 1}), workload);
    const HostTensors& expected = alone.run(alone.plan(options));
    CHECK(Verifier(HostBinding(workload)).check(expected).failure == "");
    for (const int threads : {2, 7}) {
      Runner runner(Device::open("cpu", {.threads = threads}), workload);
      for (const auto& [name, gradient] : runner.run(runner.plan(options)))
        CHECK_MESSAGE(same_bits(gradient, expected.at(name)), spec, name);
    }
  }
}

TEST_CASE("one sequence with one KV head gives every thread work") {
  int full_launches = 0;
  const ParallelFor counting = [&](int count, const std::function<void(int)>& task) {
    full_launches += count == 8 ? 1 : 0;
    for (int i = 0; i < count; ++i) task(i);
  };
  const Workload workload = backward("", "q_len=2048,heads=1,head_dim=8", Lengths::equal);
  CHECK(mismatch(workload, {}, Device::open("cpu", {.threads = 8, .parallel_for = counting})) == "");
  CHECK(full_launches >= 15);
}

TEST_SUITE_END();

}  // namespace attnjit::test
