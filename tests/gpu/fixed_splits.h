#pragma once

#include <algorithm>

#include <doctest/doctest.h>
#include <fmt/format.h>

#include "runtime/device_state.h"
#include "tests/support/helpers.h"
#include "tuner/runner.h"
#include "tuner/verifier.h"

namespace attnjit::test {

/// With fixed split-KV boundaries, a sequence of `kv_len` keys has the same bits beside a long one and a short one.
inline void check_fixed_splits(int kv_len) {
  const Workload workload =
      make("dtype = f16\nkv_layout = paged",
           fmt::format("batch=2,q_len=1,kv_len={},heads=2,kv_heads=1,head_dim=32", kv_len), Lengths::equal);
  Runner runner(device(), workload);
  const Plan plan = runner.plan({.config = "part_keys=256"});
  const HostTensor beside_long = runner.run(plan).at("out").clone();
  const HostTensor& lengths = workload.inputs.at("kv_lens");
  lengths.set(1, 5);
  device().upload(runner.tensors().find("kv_lens")->data, lengths.bytes().data(), lengths.bytes().size());
  device().state()->backend->evict_caches();
  const HostTensors& outputs = runner.run(plan);
  const std::size_t half = beside_long.bytes().size() / 2;
  CHECK(std::ranges::equal(outputs.at("out").bytes().first(half), beside_long.bytes().first(half)));
  const HostBinding host(workload);
  CHECK(Verifier(host).check(outputs).failure == "");
  CHECK(runner.last_run_ms() > 0);
}

}  // namespace attnjit::test
