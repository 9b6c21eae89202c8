// What CUDA and HIP both promise, on the device, real or emulated, in $ATTNJIT_TEST_DEVICE.

#include "tests/gpu/fixed_splits.h"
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

TEST_CASE("with fixed split-KV boundaries, the rest of the batch cannot change a bit") { check_fixed_splits(2000); }

TEST_CASE("evicting the caches leaves the tensors alone") {
  const Workload workload = make("dtype = f32", "q_len=1,kv_len=9,heads=1,head_dim=8");
  Runner runner(device(), workload);
  device().state()->backend->evict_caches();
  const HostBinding host(workload);
  CHECK(Verifier(host).check(runner.run(runner.plan())).failure == "");
}

TEST_SUITE_END();

}  // namespace attnjit::test
