// What the families on tensor cores share, on the device, real or emulated, in $ATTNJIT_TEST_DEVICE.

#include <algorithm>

#include "generator/candidates.h"
#include "runtime/device_state.h"
#include "support/errors.h"
#include "tests/gpu/graphs.h"

namespace attnjit::test {
namespace {

const char* best_family() { return device().state()->backend->target().compute_capability == 90 ? "wgmma" : "mma"; }

/// Each case costs a compile, so a quick run takes the first few.
template <class Case>
std::vector<Case> sample(std::vector<Case> cases, int quick) {
  cases.resize(static_cast<std::size_t>(rounds(quick, static_cast<int>(cases.size()))));
  return cases;
}

void convert(Workload& workload, const char* name, DType dtype) {
  const HostTensor given = workload.inputs.at(name);
  fill(workload.inputs.at(name) = HostTensor(dtype, given.shape()), [&](std::int64_t i) { return given.get(i); });
}

}  // namespace

TEST_SUITE_BEGIN("tensor_cores");

TEST_CASE("staged terms have their values at every edge of their tensors") {
  struct Case {
    std::string hooks;
    std::string heads;
    DType of_wide = DType::f32;
  };
  const std::vector<Case> cases = {
      {"score = s + wide[q_idx, k_idx] + t[h, abs(k - q) // 9 + 25 * (k > q)]", "heads=6,kv_heads=2", DType::f16},
      {"score = s + t[h, k % 7] if t[0, k // 9] > 0 else -s\nmask = flags[h, q_idx, k_idx]\nkv_layout = paged",
       "heads=4,kv_heads=1"},
      {"score = s + wide[q_idx, k_idx - 9]\nmask = q - k < 200", "heads=1"},
      {"score = s + wide[q_idx, k_idx] if flags[h, q_idx, k_idx] else -inf\nq_layout = ragged", "heads=2"},
      {"score = s * t[h, k - q + 20] + wide[q_idx, k_idx + q_idx]\nkv_layout = ring", "heads=16,kv_heads=1",
       DType::bf16},
      {"score = s + t[h, k % 50]\nsparse = true", "heads=8,kv_heads=1"}};
  for (const Case& each : sample(cases, 2)) {
    const std::string spec =
        "dtype = f16\ntensor t: float[heads, 50]\ntensor wide: float[q_len, kv_len]\n"
        "tensor flags: bool[heads, q_len, kv_len]\n" +
        each.hooks;
    // Rows that are aligned, rows that are not, and more keys than a table holds.
    for (const char* lengths : {"q_len=70,kv_len=400", "q_len=21,kv_len=203", "q_len=13,kv_len=2304"}) {
      Workload workload = make(spec, fmt::format("batch=2,head_dim=16,{},{}", lengths, each.heads));
      if (workload.inputs.contains("wide")) convert(workload, "wide", each.of_wide);
      CHECK_MESSAGE(mismatch(workload, {.family = best_family(), .config = "stage_terms=1"}) == "", each.hooks,
                    lengths);
    }
  }
}

TEST_CASE("an additive mask is left out only where a whole tile of it is zero") {
  const Workload workload = make("dtype = f16\ntensor bias: float[q_len, kv_len] = 0\nscore = s + bias[q_idx, k_idx]",
                                 "q_len=130,kv_len=640,heads=1,head_dim=16", Lengths::equal);
  workload.inputs.at("bias").set(77 * 640 + 300, 9);
  CHECK(mismatch(workload, {.family = best_family()}) == "");
}

TEST_CASE("a raw cache is converted in registers, and its scales are applied apart") {
  const std::string scales = "tensor scales: float[_, kv_heads, 2]\n";
  const std::vector<std::array<std::string, 2>> cases = {
      {scales + "dtype = f16\nkv_dtype = e4m3\nk_scale = scales[slot, kv_h, 0]\nv_scale = scales[slot, kv_h, 1]",
       "128"},
      {"dtype = f16\nk_dtype = q8_0\nv_dtype = q4_0\nv_scale = 1 + kv_h", "64"},
      {"dtype = f16\nk_dtype = i8\nv_dtype = e5m2\nk_scale = -0.01 - kv_h / 100", "72"},
      {"dtype = f32\nk_dtype = q4_0\nv_dtype = q8_0", "256"},
      {scales + "dtype = f16\nk_dtype = f16\nv_dtype = i8\nv_scale = scales[slot, 0, 1] / 64\nsparse = true", "40"}};
  for (const auto& [spec, dim] : sample(cases, 3)) {
    const Workload workload =
        make("kv_layout = paged\n" + spec, "batch=3,q_len=1,kv_len=700,heads=6,kv_heads=2,head_dim=" + dim);
    const std::string config = Runner(device(), workload).plan().choices().front().config;
    CHECK_MESSAGE(config.find("raw=1") != std::string::npos, spec);
    CHECK_MESSAGE(mismatch(workload) == "", spec);
  }
}

TEST_CASE("a token order changes no result") {
  const std::string image = "mask = abs(q // 10 - k // 10) <= 2 and abs(q % 10 - k % 10) <= 2\n";
  const std::vector<std::array<std::string, 2>> cases = {
      {image + "tensor t: float[heads, 9]\nscore = s + t[h, q % 10 - k % 10 + 4]\nk_start = -37\nsink = h", "box_0=4"},
      {image + "kv_layout = paged\ndropout = 0.3\nrope = half\nout_scale = 1 + q_idx % 3\nkv_dtype = e4m3", "box_0=3"},
      {"kv_layout = ragged\nmask = (q - k) % 3 == 0 and 0 <= q - k < 90", "box_0=1,split=64"}};
  for (const auto& [spec, config] : sample(cases, 1)) {
    const Workload workload =
        make("dtype = f16\n" + spec, "batch=2,q_len=130,kv_len=900,heads=4,kv_heads=2,head_dim=16");
    CHECK_MESSAGE(mismatch(workload, {.family = best_family(), .config = config}) == "", spec);
  }
}

TEST_SUITE_END();

}  // namespace attnjit::test
