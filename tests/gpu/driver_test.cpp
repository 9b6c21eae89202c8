// What CUDA and HIP both promise, on the device, real or emulated, in $ATTNJIT_TEST_DEVICE.

#include <algorithm>

#include "tests/gpu/graphs.h"

namespace attnjit::test {

TEST_SUITE_BEGIN("driver");

TEST_CASE("a captured graph gives the new answer when the lengths change") {
  check_replays(make("dtype = f16\nkv_layout = paged\nmask = k <= q",
                     "batch=3,q_len=1,kv_len=1500,heads=4,kv_heads=1,head_dim=64", Lengths::equal),
                {}, {{1500, 3, 0}, {700, 700, 1499}});
}

TEST_CASE("making and dropping a plan, or dropping a buffer, leaves a capture intact") {
  const Runner runner(device(), make("dtype = f32", "q_len=1,kv_len=9,heads=1,head_dim=8"));
  Buffer buffer = device().allocate(64);
  const CapturedGraph graph([&](void*) {
    buffer.reset();
    CHECK_NOTHROW(runner.plan());
  });
}

TEST_CASE("with fixed split-KV boundaries, the rest of the batch cannot change a bit") {
  const Workload workload = make("dtype = f16\nkv_layout = paged",
                                 "batch=2,q_len=1,kv_len=2000,heads=2,kv_heads=1,head_dim=32", Lengths::equal);
  Runner runner(device(), workload);
  const Plan plan = runner.plan({.config = "part_keys=256"});
  const HostTensor beside_long = runner.run(plan).at("out").clone();
  workload.inputs.at("kv_lens").set(1, 5);
  upload(runner, workload, "kv_lens");
  const HostTensors& outputs = runner.run(plan);
  const std::size_t half = beside_long.bytes().size() / 2;
  CHECK(std::ranges::equal(outputs.at("out").bytes().first(half), beside_long.bytes().first(half)));
  const HostBinding host(workload);
  CHECK(Verifier(host).check(outputs).failure == "");
}

TEST_CASE("evicting the caches leaves the tensors alone") {
  const Workload workload = make("dtype = f32", "q_len=1,kv_len=9,heads=1,head_dim=8");
  Runner runner(device(), workload);
  device().state()->backend->evict_caches();
  const HostBinding host(workload);
  CHECK(Verifier(host).check(runner.run(runner.plan())).failure == "");
}

TEST_SUITE_END();

}  // namespace attnjit::test
