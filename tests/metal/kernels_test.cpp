// What tests/kernels/kernels_test.cpp does not reach of Metal's families. It needs a device, real or emulated.

#include <doctest/doctest.h>

#include "generator/candidates.h"
#include "generator/metal/target.h"
#include "runtime/device_state.h"
#include "support/errors.h"
#include "tests/gpu/fixed_splits.h"
#include "tests/support/helpers.h"
#include "tuner/runner.h"

namespace attnjit::test {
namespace {

std::string default_family(const std::string& spec, const std::string& shape, const char* architecture, Phase phase) {
  const Target target = metal::parse_target(architecture);
  const Problem problem =
      make_problem(Spec::load(spec, {{"dtype", "bf16"}}), Shape::parse(shape), Lengths::equal, target.row_alignment);
  return std::string(list_candidates({problem, target, phase}).front().family->name());
}

}  // namespace

TEST_SUITE_BEGIN("metal");

TEST_CASE("the cost model gives each kind of work its family") {
  for (const char* shape : {"head_dim=64", "head_dim=96", "head_dim=128", "head_dim=256"}) {
    INFO(std::string(shape));
    CHECK(default_family("causal", shape, "apple10-metal4", Phase::prefill) == "tensor");
    CHECK(default_family("causal", shape, "apple10", Phase::prefill) == "simdgroup");
    CHECK(default_family("causal", shape, "apple9-metal4", Phase::prefill) == "simdgroup");
    CHECK(default_family("causal", shape, "apple10-metal4", Phase::decode) == "vector");
  }
  CHECK(default_family("siglip", "", "apple10-metal4", Phase::prefill) == "simdgroup");
  CHECK(default_family("deepseek-v3-mla", "", "apple7", Phase::decode) == "simdgroup");
  check_rejects([] { metal::parse_target("apple6-metal4"); }, "unknown Metal architecture");
}

TEST_CASE("sparse models get matrices, and their indexers fit in threadgroup memory") {
  for (const Phase phase : {Phase::decode, Phase::prefill}) {
    for (const char* spec : {"deepseek-v32-mla", "deepseek-v4-csa", "minimax-m3"})
      CHECK_MESSAGE(default_family(spec, "", "apple7", phase) == "simdgroup", std::string(spec));
    for (const char* spec : {"deepseek-v32-indexer", "deepseek-v4-indexer", "minimax-m3-indexer"})
      CHECK_MESSAGE(default_family(spec, "", "apple7", phase) == "indexer", std::string(spec));
  }
  const Problem problem = make_problem(Spec::parse("kind = indexer\ntop_k = 4096"), {});
  CHECK_THROWS_WITH_AS(list_candidates({problem, metal::parse_target("apple7"), Phase::prefill}),
                       doctest::Contains("with top_k = 4096"), Error);
}

TEST_CASE("an indexer takes its heads in chunks, and its splits take whole blocks") {
  CHECK(mismatch(make("kind = indexer\ndtype = f16\nblock = 50\ntop_k = 6\nkeep = k == 515",
                      "q_len=1,kv_len=900,heads=20,kv_heads=1,head_dim=24", Lengths::equal),
                 {.config = "tile_q=16,tile_k=16,simds=4,column_simds=2,part_keys=128"}) == "");
}

TEST_CASE("wide heads divide their columns among SIMD-groups") {
  const std::string shape = "batch=2,q_len=3,kv_len=50,heads=6,kv_heads=1,";
  CHECK(mismatch(make("dtype = bf16\npe_dim = 64\nvalue = k\nkv_layout = paged", shape + "head_dim=512"),
                 {.family = "simdgroup", .config = "column_simds=4"}) == "");
  CHECK(mismatch(make("dtype = f32\npe_dim = 5", shape + "head_dim=67,value_dim=200"),
                 {.family = "simdgroup", .config = "column_simds=2,slice=64,tile_q=16,simds=2"}) == "");
}

TEST_CASE("the largest heads fit in threadgroup memory") {
  const Target target = metal::parse_target("apple7");
  const Problem problem = make_problem(Spec::parse("dtype = f32\npe_dim = 1024"), Shape::parse("head_dim=1024"),
                                       Lengths::equal, target.row_alignment);
  for (const Phase phase : {Phase::decode, Phase::prefill})
    CHECK(find_candidate({problem, target, phase}, "portable", "").family != nullptr);
}

TEST_CASE("with fixed split-KV boundaries, the rest of the batch cannot change a bit") { check_fixed_splits(1500); }

TEST_CASE("a config that cannot fit is refused before it is compiled") {
  const Runner runner(device(), make("dtype = f32", "q_len=64,heads=1,head_dim=256"));
  const auto check = [&](const char* family, const char* config, const char* reason) {
    check_rejects([&] { runner.plan({.family = family, .config = config}); }, reason);
  };
  check("simdgroup", "tile_q=16,simds=4,column_simds=2,tile_k=32,slice=256", "shared memory");
  check("simdgroup", "tile_q=64,simds=4,column_simds=1", "registers");
  check("simdgroup", "tile_q=16,simds=4,column_simds=2,tile_k=24", "tile_k must divide");
  check("vector", "team=5", "team must be");
  check("portable", "simds=3", "power of 2");
}

TEST_CASE("the compiler's log reaches the caller") {
  const Step step{
      .name = "broken", .source = "#include <metal_stdlib>\n\nvoid broken() { misspelt(); }\n", .threads = 32};
  const Backend& backend = *device().state()->backend;
  CHECK_THROWS_WITH_AS(backend.load(step, backend.compile(step)),
                       doctest::Contains("program_source:3:17: error: use of undeclared identifier 'misspelt'"), Error);
}

TEST_CASE("matmul2d takes each head size") {
  if (!device().state()->backend->target().has_matmul2d) {
    MESSAGE("skipped: this system has no matmul2d");
    return;
  }
  const std::vector<std::array<const char*, 3>> cases = {
      {"dtype = bf16\nkv_layout = paged\nmask = k <= q\nsink = 2", "head_dim=128", "tile_k=32"},
      {"dtype = f16\nq_layout = ragged\nscore = 9 * tanh(s) + k / 8\nrope = half", "head_dim=96", "tile_k=64"},
      {"dtype = f32\nmask = 0 <= q - k < 40", "head_dim=64", "tile_k=16"},
      {"dtype = f16\nkv_dtype = q8_0\nnormalize = none", "head_dim=256", "simds=2"},
      {"dtype = bf16\npe_dim = 64\nq_norm = 2", "head_dim=128,value_dim=128", "part_keys=32"}};
  for (const auto& [spec, dims, config] : std::span(cases).first(static_cast<std::size_t>(rounds(3, 5)))) {
    const Workload workload = make(spec, fmt::format("batch=2,q_len=21,kv_len=90,heads=2,kv_heads=1,{}", dims));
    CHECK_MESSAGE(mismatch(workload, {.family = "tensor", .config = config}) == "", spec);
  }
}

TEST_SUITE_END();

}  // namespace attnjit::test
