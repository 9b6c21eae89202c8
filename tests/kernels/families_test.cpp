// The other suites run whichever families take a workload. These cases fail if a family stops taking what it should.

#include <algorithm>

#include <doctest/doctest.h>

#include "generator/candidates.h"
#include "generator/hip/architectures.h"
#include "runtime/device_state.h"
#include "tests/support/helpers.h"
#include "tuner/runner.h"

namespace attnjit::test {
namespace {

bool has_hardware_for(const Target& target, std::string_view family) {
  if (family.starts_with("wgmma")) return target.compute_capability == 90;
  if (family.starts_with("mma")) return target.compute_capability >= 75;
  if (family == "matrix") return hip::architecture_of(target).matrix_unit.has_value();
  return family != "tensor" || target.has_matmul2d;
}

}  // namespace

TEST_SUITE_BEGIN("kinds");

TEST_CASE("each family that the device has the hardware for runs a kernel") {
  const std::string shape = "q_len=1,kv_len=40,heads=2,kv_heads=1,head_dim=";
  const std::vector<Workload> workloads = {make("dtype = f16", shape + "64"),
                                           make("dtype = f16\nvalue = k", shape + "512"),
                                           make("dtype = f16\nnormalize = sparsemax", shape + "64"),
                                           make("dtype = f16\nkind = indexer\ntop_k = 5", shape + "64"),
                                           make("dtype = f16\nkind = merge", shape + "64"),
                                           make("dtype = f16\nkind = backward", shape + "64"),
                                           make("dtype = f16\nkind = weights", shape + "64")};
  const Target& target = device().state()->backend->target();
  for (const Family* family : families_of(target)) {
    const std::string name(family->name());
    if (!has_hardware_for(target, name)) continue;
    INFO(name);
    const auto taken = std::ranges::find_if(
        workloads, [&](const Workload& workload) { return std::ranges::count(families_for(workload), name) != 0; });
    const bool takes_a_workload = taken != workloads.end();
    REQUIRE(takes_a_workload);
    CHECK(mismatch(run_forward(device(), *taken), {.family = name}) == "");
  }
}

TEST_CASE("a family that takes plain attention takes it with any layout, mask, score or cache type") {
  for (const std::string lengths : {"q_len=1,kv_len=90", "q_len=40,kv_len=90"}) {
    const auto families = [&](const std::string& settings) {
      return families_for(make("dtype = f16\n" + settings, lengths + ",batch=2,heads=4,kv_heads=2,head_dim=64"));
    };
    const std::vector<std::string> plain = families("");
    for (const std::string settings :
         {"q_layout = ragged\nkv_layout = ragged", "kv_layout = paged\naxes = bhsd", "kv_layout = ring",
          "tensor t: bool[q_len, kv_len]\nmask = k <= q and t[q_idx, k_idx]", "score = 30 * tanh(s / 30)\nsink = h",
          "normalize = none", "q_norm = 2\nrope = half", "k_dtype = q8_0\nv_dtype = e4m3", "sparse = true"})
      CHECK_MESSAGE(families(settings) == plain, settings << "\n" << lengths);
  }
}

TEST_SUITE_END();

}  // namespace attnjit::test
