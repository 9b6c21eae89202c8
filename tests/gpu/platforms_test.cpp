// What generator/gpu offers to every platform, on the GPU, real or emulated, in $ATTNJIT_TEST_DEVICE.

#include <doctest/doctest.h>

#include "generator/gpu/portable.h"
#include "simple_family.h"
#include "tests/gpu/platform.h"
#include "tests/support/programs.h"

namespace attnjit::test {

TEST_SUITE_BEGIN("platforms");

TEST_CASE("the family of docs/adding-a-family.md is right") {
  if (is_wgsl()) {
    MESSAGE("skipped: its skeleton is C++");
    return;
  }
  const gpu::SimpleFamily family(platform());
  for (const auto& [spec, shape, config] : std::vector<std::array<const char*, 3>>{
           {"mask = k <= q\nsink = 0.5\nrope = half", "batch=2,q_len=21,kv_len=70,heads=4,kv_heads=2,head_dim=40",
            "tile_q=3"},
           {"dtype = f16\nkv_dtype = q8_0\nkv_layout = paged", "batch=2,q_len=1,kv_len=150,heads=2,head_dim=32",
            "part_keys=64"},
           {"normalize = none\nscore = s * s", "q_len=5,kv_len=40,heads=1,head_dim=8", ""}}) {
    ProgramRunner runner(device(), make(spec, shape));
    CHECK(family.objection(runner.request()) == "");
    CHECK_MESSAGE(runner.outcome(runner.build(family, config)) == "", spec);
  }
}

TEST_CASE("the families in plain f32 run on every C++ platform") {
  if (is_wgsl()) {
    MESSAGE("skipped: their skeletons are C++");
    return;
  }
  const std::string shape = "batch=2,q_len=3,kv_len=150,heads=4,kv_heads=2,head_dim=16";
  const auto outcome = [&](const Family& family, const std::string& spec, const std::string& config) {
    ProgramRunner runner(device(), make(spec, shape));
    return runner.outcome(runner.build(family, config));
  };
  CHECK(outcome(gpu::PortableFamily(platform()), "mask = k <= q", "") == "");
  CHECK(outcome(gpu::SparsemaxFamily(platform()), "normalize = sparsemax\nmask = k <= q", "warps=2") == "");
  CHECK(outcome(gpu::IndexerFamily(platform()), "kind = indexer\ntop_k = 9\nblock = 4", "warps=2,part_keys=64") == "");
}

TEST_SUITE_END();

}  // namespace attnjit::test
