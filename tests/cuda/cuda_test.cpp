// "nvrtc" needs the compiler alone. "cuda" needs a device, real or emulated, in $ATTNJIT_TEST_DEVICE.

#include <algorithm>
#include <cstdlib>

#include <doctest/doctest.h>

#include "generator/candidates.h"
#include "generator/kernel/context.h"
#include "runtime/cuda/nvrtc.h"
#include "runtime/device_state.h"
#include "support/errors.h"
#include "support/files.h"
#include "tests/gpu/benchmarks.h"
#include "tests/support/helpers.h"
#include "tuner/runner.h"

namespace attnjit::test {
namespace {

constexpr std::array capabilities = {75, 80, 89, 90, 100, 120};

struct Compiled {
  std::string family;
  Config config;
  std::string description;
  std::string log{};
  std::vector<std::string> cubins{};
};

/// The family's own kernels in its default config. `whole` compiles the steps around them too.
Compiled compile_default(const std::string& name, Overrides overrides, const std::string& shape, int capability,
                         Phase phase, bool whole) {
  static const cuda::Nvrtc nvrtc;
  overrides.emplace("dtype", capability < 80 ? "f16" : "bf16");
  const Target target = cuda_target(capability);
  const Problem problem =
      make_problem(Spec::load(name, overrides), Shape::parse(shape), Lengths::equal, target.row_alignment);
  const Request request{problem, target, phase};
  const Candidate candidate = list_candidates(request).front();
  Compiled compiled{
      std::string(candidate.family->name()), candidate.config,
      fmt::format("{} {} {} {} {}", name, shape, target.architecture, name_of(phase), candidate.config.text())};
  for (const Step& step : candidate.family->build(request, candidate.config).steps) {
    if (step.name == compiled.family || step.name.ends_with("_gradients")) {
      const auto result = nvrtc.compile(step.source, target.architecture);
      compiled.log += result.log;
      compiled.cubins.push_back(result.cubin);
    } else if (whole) {
      nvrtc.compile(step.source, target.architecture);
    }
  }
  return compiled;
}

std::string disassemble(const std::string& cubin) {
  const ScratchFolder folder;
  write_file(folder.path / "kernel.cubin", {cubin});
  const std::string command = fmt::format("cd '{}' && nvdisasm -c kernel.cubin > kernel.sass", folder.path.string());
  const int status = std::system(command.c_str());  // NOLINT(bugprone-command-processor): the command is our own.
  REQUIRE_MESSAGE(status == 0, "nvdisasm must be on the path");
  return read_file(folder.path / "kernel.sass");
}

/// Where ptxas cannot prove that accumulators are left alone in flight, it waits after every product.
bool is_serialised(std::string_view code) {
  const int products = occurrences("GMMA", code);
  REQUIRE(products > 0);
  return 2 * occurrences("WARPGROUP.DEPBAR", code) > products;
}

/// Descriptors must be in uniform registers. A consumer that has lost those moves each one there: see `uniform`.
bool moves_its_descriptors(std::string_view code) {
  int moved = 0;
  std::size_t next = 0;
  for (std::size_t at = code.find("GMMA"); at != std::string_view::npos; at = next) {
    next = code.find("GMMA", at + 1);
    const std::string_view between = code.substr(at, next - at);
    const bool ends_its_group = between.substr(0, between.find(';')).find("gsb0") != std::string_view::npos;
    if (!ends_its_group) moved += occurrences("R2UR", between);
  }
  return moved > 0;
}

/// The online softmax's exponentials between the wait for Q·Kᵀ and the wait for P·V: see `looks_ahead`.
int overlapped_exponentials(std::string_view code) {
  const std::size_t scores = code.find("WARPGROUP.DEPBAR.LE gsb0, 0x1");
  REQUIRE(scores != std::string_view::npos);
  return occurrences("MUFU.EX2", code.substr(scores, code.find("WARPGROUP.DEPBAR.LE gsb0, 0x0", scores) - scores));
}

Compiled check_spills_nothing(const Benchmark& benchmark, int capability) {
  Compiled compiled =
      compile_default(benchmark.spec, benchmark.overrides, benchmark.shape, capability, benchmark.phase, false);
  const int clean = occurrences(" 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads", compiled.log);
  REQUIRE_FALSE(compiled.cubins.empty());
  CHECK_MESSAGE(clean == std::ssize(compiled.cubins), compiled.description << "\n" << compiled.log);
  return compiled;
}

}  // namespace

TEST_SUITE_BEGIN("nvrtc");

TEST_CASE("built-in specs compile for tensor cores") {
  const std::vector<std::string> names = Spec::builtin_names();
  // A quick run takes every fifth, on the architectures in turn.
  for (std::size_t i = 0; i < names.size(); i += static_cast<std::size_t>(rounds(5, 1))) {
    const Kind kind = Spec::load(names[i]).definition()->modes.kind;
    const bool has_products = kind == Kind::attention || kind == Kind::indexer;
    for (std::size_t turn = 0; turn < static_cast<std::size_t>(rounds(1, 2 * capabilities.size())); ++turn) {
      const std::size_t pick = i + turn;
      const Phase phase = pick / capabilities.size() % 2 == 0 ? Phase::prefill : Phase::decode;
      const Compiled compiled = compile_default(names[i], {}, "", capabilities[pick % capabilities.size()], phase,
                                                i % static_cast<std::size_t>(rounds(20, 5)) == 0 || !has_products);
      // Its 64 heads and 2,048 choices take 83 KiB of shared memory on tensor cores, and Turing has 64.
      const bool is_too_large = names[i] == "deepseek-v32-indexer" && capabilities[pick % capabilities.size()] == 75;
      CHECK_MESSAGE(occurrences("mma", compiled.family) == (has_products && !is_too_large ? 1 : 0),
                    compiled.description);
    }
  }
}

TEST_CASE("the default configs of the benchmark shapes spill nothing") {
  // A quick run takes each shape on one of the five.
  constexpr std::array others = {80, 89, 100, 120, 75};
  std::size_t pick = 0;
  for (const Benchmark& benchmark : benchmarks()) {
    for (int turn = 0; turn < rounds(1, others.size()); ++turn)
      check_spills_nothing(benchmark, others[pick++ % others.size()]);
  }
}

TEST_CASE("no default config of a built-in spec spills on sm_80 or sm_90a") {
  const std::vector<std::string> names = Spec::builtin_names();
  // A quick run takes every eighth, on one architecture and in one phase.
  for (std::size_t i = 3; i < names.size() + 3; i += static_cast<std::size_t>(rounds(8, 1))) {
    for (std::size_t turn = i / 8; turn < i / 8 + static_cast<std::size_t>(rounds(1, 4)); ++turn) {
      const Compiled compiled = compile_default(names[i % names.size()], {}, "", turn % 2 == 0 ? 90 : 80,
                                                turn / 2 % 2 == 0 ? Phase::prefill : Phase::decode, false);
      CHECK_MESSAGE(
          occurrences(" 0 bytes spill stores", compiled.log) == occurrences("bytes spill stores", compiled.log),
          compiled.description << "\n"
                               << compiled.log);
    }
  }
}

TEST_CASE("on sm_90a, the benchmark shapes take wgmma, and ptxas keeps it as it was written") {
  for (const Benchmark& benchmark : benchmarks()) {
    const Compiled compiled = check_spills_nothing(benchmark, 90);
    INFO(compiled.description << "\n" << compiled.log);
    if (*benchmark.hopper_family != '\0') CHECK(compiled.family == benchmark.hopper_family);
    CHECK(occurrences("C75", compiled.log) == 0);
    if (compiled.family == "mma") continue;
    CHECK(compiled.config["watchdog"] == 1);
    for (const std::string& cubin : compiled.cubins) {
      const std::string code = disassemble(cubin);
      CHECK_FALSE(is_serialised(code));
      CHECK_FALSE(moves_its_descriptors(code));
      // A thread has two rows and a quarter of the keys.
      if (compiled.family == "wgmma" && benchmark.phase == Phase::prefill && compiled.config["overlap"] == 1)
        CHECK(overlapped_exponentials(code) >= compiled.config["tile_k"] / 2);
    }
  }
}

TEST_CASE("a serialised wgmma is noticed") {
  const auto compile = [](const char* between) {
    return cuda::Nvrtc().compile(fmt::format(R"(
      extern "C" __global__ void products(float* sums, unsigned long long tile) {{
        float a = sums[0], b = sums[1], c = sums[2], d = sums[3];
        asm volatile("wgmma.fence.sync.aligned;");
        _Pragma("unroll") for (int i = 0; i < 4; ++i) {{
          asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {{%0, %1, %2, %3}}, %4, %4, 1, 1, 1, 0, 0;"
                       : "+f"(a), "+f"(b), "+f"(c), "+f"(d) : "l"(tile + i));
          {}
        }}
        asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
                     : "+f"(a), "+f"(b), "+f"(c), "+f"(d));
        sums[threadIdx.x] = a + b + c + d;
      }})",
                                             between),
                                 "sm_90a");
  };
  CHECK_FALSE(is_serialised(disassemble(compile("").cubin)));
  const auto touched = compile("a *= 3;");
  CHECK(is_serialised(disassemble(touched.cubin)));
  CHECK(occurrences("C75", touched.log) > 0);
}

TEST_SUITE_END();

TEST_SUITE_BEGIN("cuda");

TEST_CASE("wide heads, slices and deep pipelines") {
  const std::string shape = "batch=2,q_len=3,kv_len=100,heads=6,kv_heads=1,";
  CHECK(mismatch(make("dtype = f16\npe_dim = 64\nvalue = k\nkv_layout = paged", shape + "head_dim=512"),
                 {.family = "mma"}) == "");
  CHECK(mismatch(make("dtype = f16", shape + "head_dim=512"), {.family = "mma"}) == "");
  CHECK(mismatch(make("dtype = f16\npe_dim = 8", shape + "head_dim=144,value_dim=200"),
                 {.config = "k_slice=64,v_slice=128,stages=5,column_warps=2"}) == "");
  // Dequantised rows that end within a 64-column slab, before zeros or a `k_pe` that spans two slices.
  for (const std::string rest : {"", "pe_dim = 72"})
    CHECK(mismatch(make("dtype = f16\nkv_dtype = i8\n" + rest, shape + "head_dim=40"), {.config = "k_slice=64"}) == "");
}

TEST_CASE("queries of another type than the cache are rounded for the tensor cores") {
  const std::string shape = "batch=2,q_len=19,kv_len=100,heads=6,kv_heads=2,";
  const std::vector<std::array<const char*, 2>> cases = {
      {"kv_dtype = f16\nmask = k <= q", "head_dim=72"},
      {"v_dtype = f16\npe_dim = 72\nq_layout = ragged", "head_dim=40"},
      {"kv_dtype = q4_0\nkv_layout = paged\nrope = interleaved\nrope_dim = 32", "head_dim=64"},
      {"kv_dtype = f16\nvalue = k\nvalue_dim = 512", "head_dim=576"}};
  for (const auto& [spec, dims] : std::span(cases).first(static_cast<std::size_t>(rounds(2, 4))))
    CHECK_MESSAGE(mismatch(make(fmt::format("dtype = f32\n{}", spec), shape + dims), {.family = "mma"}) == "", spec);

  // A norm sees the queries before they are rounded.
  const Workload beyond_f16 = make("dtype = f32\nkv_dtype = f16\nq_norm = 1", shape + "head_dim=32");
  const HostTensor& q = beyond_f16.inputs.at("q");
  fill(q, [&](std::int64_t i) { return 1e6 * q.get(i); });
  CHECK(mismatch(beyond_f16, {.family = "mma"}) == "");
}

TEST_CASE("a config that cannot fit is refused before it is compiled") {
  const Runner runner(device(), make("dtype = f16", "q_len=64,heads=1,head_dim=256"));
  check_rejects([&] { runner.plan({.family = "mma", .config = "tile_q=128,warps=8,tile_k=64,stages=8,k_slice=256"}); },
                "shared memory");
  check_rejects([&] { runner.plan({.family = "mma", .config = "tile_q=128,warps=4"}); }, "registers");
  check_rejects([] { Device::open("cuda:999"); }, "there is no cuda:999");
}

TEST_SUITE_END();

}  // namespace attnjit::test
