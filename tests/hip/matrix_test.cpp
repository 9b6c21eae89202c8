// The matrix family, on the AMD GPU, real or emulated, in $ATTNJIT_TEST_DEVICE.

#include <algorithm>
#include <cmath>

#include <doctest/doctest.h>

#include "generator/candidates.h"
#include "generator/hip/architectures.h"
#include "support/errors.h"
#include "tests/gpu/graphs.h"

namespace attnjit::test {
namespace {

const Target& target() { return device().state()->backend->target(); }

bool has_matrix_unit() {
  const bool has = hip::architecture_of(target()).matrix_unit.has_value();
  if (!has) MESSAGE("skipped: the GPU has no matrix units");
  return has;
}

struct Case {
  std::string spec, shape, config{};
};

/// A quick run gives each architecture about half of the cases, so that each case has a wave of either size.
void check(const std::vector<Case>& cases) {
  if (!has_matrix_unit()) return;
  std::size_t turn = target().architecture == "gfx942" || target().architecture == "gfx1100" ? 0 : 1;
  for (const auto& [spec, shape, config] : cases) {
    if (turn++ % static_cast<std::size_t>(rounds(2, 1)) != 0) continue;
    CHECK_MESSAGE(mismatch(make(spec, shape), {.family = "matrix", .config = config}) == "", spec << "\n"
                                                                                                  << shape << "\n"
                                                                                                  << config);
  }
}

}  // namespace

TEST_SUITE_BEGIN("matrix");

TEST_CASE("16-bit problems take it by default") {
  if (!has_matrix_unit()) return;
  for (const std::string dims :
       {"1", "40", "64", "72", "128", "192,value_dim=128", "256", "512", "576,value_dim=512"}) {
    for (const std::string spec : {"dtype = f16\nmask = k <= q", "dtype = f32\nkv_dtype = e4m3\nkv_layout = paged"}) {
      for (const std::string heads : {"heads=1", "heads=28,kv_heads=4", "heads=128,kv_heads=1"}) {
        const Problem problem =
            make_problem(Spec::parse(spec), Shape::parse(fmt::format("{},head_dim={}", heads, dims)));
        for (const Phase phase : {Phase::decode, Phase::prefill})
          CHECK_MESSAGE(list_candidates({problem, target(), phase}).front().family->name() == "matrix", spec, dims,
                        heads);
      }
    }
  }
}

TEST_CASE("warps divide the rows, the keys and the columns") {
  const std::string spec = "dtype = bf16\nkv_layout = paged\nmask = k <= q\nsink = 1";
  const std::string shape = "batch=2,q_len=21,kv_len=300,heads=3,kv_heads=1,head_dim=96";
  check({{spec, shape, "tile_q=64,warps=2,tile_k=32,stages=1,q_in_registers=0"},
         {spec, shape, "tile_q=16,warps=4,tile_k=128,slice=64,stages=2"},
         {spec, shape, "tile_q=32,warps=8,column_warps=2,tile_k=64,q_in_registers=0"},
         {spec, shape, "tile_q=16,warps=4,column_warps=4,tile_k=32,slice=128"},
         {spec, shape, "tile_q=16,warps=1,tile_k=32,slice=64"},
         {spec, shape, "tile_q=128,warps=8,tile_k=32,part_keys=64"}});
}

TEST_CASE("a mask on a grid takes a token order, holes included") {
  const std::string spec = "dtype = f16\nmask = abs(q // 20 - k // 20) <= 2 and abs(q % 20 - k % 20) <= 2";
  check({{spec, "q_len=390,kv_len=390,heads=2,kv_heads=1,head_dim=16", "box_0=8"},
         {spec + "\nkv_layout = paged", "batch=2,q_len=150,kv_len=390,heads=1,head_dim=16", "box_0=4"}});
}

TEST_CASE("wide heads, and those that end within a chunk, a span or a slab") {
  const std::string shape = "batch=2,q_len=3,kv_len=100,heads=6,kv_heads=1,";
  check({{"dtype = f16\npe_dim = 64\nvalue = k\nkv_layout = paged", shape + "head_dim=512"},
         {"dtype = bf16", shape + "head_dim=256"},
         {"dtype = f16\npe_dim = 5", shape + "head_dim=147,value_dim=201", "slice=64,column_warps=2"},
         {"dtype = f16\nkv_dtype = i8\npe_dim = 72\nk_scale = 0.01 + 0.001 * d\nv_scale = 1.0 / (43 - d)",
          shape + "head_dim=43"}});
}

TEST_CASE("queries are prepared in f32, and caches dequantised on their way") {
  const std::string shape = "batch=2,q_len=19,kv_len=100,heads=6,kv_heads=2,head_dim=";
  check({{"dtype = f32\nkv_dtype = q4_0\nrope = interleaved\nrope_dim = 32", shape + "96"},
         {"dtype = bf16\nk_dtype = q8_0\nv_dtype = e4m3\nq_norm = 2\npe_dim = 8", shape + "64", "q_in_registers=0"}});
  if (!has_matrix_unit()) return;
  const Workload beyond_f16 = make("dtype = f32\nkv_dtype = f16\nq_norm = 1", shape + "32");
  const HostTensor& q = beyond_f16.inputs.at("q");
  fill(q, [&](std::int64_t i) { return 1e6 * q.get(i); });
  CHECK(mismatch(beyond_f16, {.family = "matrix"}) == "");
}

TEST_CASE("many weights below f16's normal range still count, although gfx90a flushes subnormals") {
  if (!has_matrix_unit()) return;
  // The first key weighs 1, and the others 2^-15 each: a sixteenth in all.
  const Workload workload =
      make("dtype = f16\nscore = -10.3972 * min(k, 1)", "q_len=1,kv_len=2048,heads=1,head_dim=16", Lengths::equal);
  fill(workload.inputs.at("v"), [](std::int64_t) { return 1; });
  CHECK(mismatch(workload, {.family = "matrix", .config = "split=0,tile_q=16,warps=1,tile_k=32"}) == "");
  CHECK(mismatch(make("dtype = f16\nnormalize = none\nscore = sigmoid(s - 10)",
                      "q_len=1,kv_len=300,heads=1,head_dim=16")) == "");
}

TEST_CASE("a scale that is NaN reaches the output, whatever its payload") {
  if (!has_matrix_unit()) return;
  const Workload workload = make("dtype = bf16\nv_dtype = i8\ntensor scales: float[9]\nv_scale = scales[slot]",
                                 "q_len=1,kv_len=9,heads=1,head_dim=8", Lengths::equal);
  std::ranges::fill(workload.inputs.at("scales").bytes().first(4), std::byte{0xff});
  Runner runner(device(), workload);
  CHECK(std::isnan(runner.run(runner.plan({.family = "matrix"})).at("out").get(0)));
}

TEST_CASE("the self-check passes, and leaves a capture intact") {
  if (!has_matrix_unit()) return;
  const Runner runner(device(), make("dtype = f16", "q_len=1,kv_len=9,heads=2,head_dim=24"));
  const CapturedGraph graph([&](void*) { CHECK(runner.plan().choices().front().family == "matrix"); });
}

TEST_CASE("a config that cannot work is refused before it is compiled") {
  if (!has_matrix_unit()) return;
  const Runner runner(device(), make("dtype = f16", "q_len=64,heads=1,head_dim=256"));
  const auto check_config = [&](const char* config, const char* cause) {
    check_rejects([&] { runner.plan({.family = "matrix", .config = config}); }, cause);
  };
  check_config("tile_k=48", "tile_k must be a power of two");
  check_config("tile_q=256,warps=4", "registers");
  check_config("tile_q=16,warps=8,column_warps=1,tile_k=64", "each of the warps that divide tile_k");
  check_config("warps=2,column_warps=4", "column_warps must divide the warps");
}

TEST_SUITE_END();

}  // namespace attnjit::test
