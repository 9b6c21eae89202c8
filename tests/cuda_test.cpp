// "nvrtc" needs the compiler alone. "cuda" needs a device, real or emulated, in $ATTNJIT_TEST_DEVICE.

#ifdef ATTNJIT_TEST_CUDA

#include <algorithm>

#include <doctest/doctest.h>

#include "generator/candidates.h"
#include "generator/kernel/context.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/nvrtc.h"
#include "runtime/device_state.h"
#include "support/errors.h"
#include "tests/helpers.h"
#include "tuner/runner.h"
#include "tuner/verifier.h"

namespace attnjit::test {
namespace {

constexpr std::array capabilities = {75, 80, 89, 90, 100, 120};

struct Compiled {
  std::string family;
  std::string description;
  std::string log;
};

/// The family's own kernel in its default config. `whole` compiles the steps around it too.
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
      std::string(candidate.family->name()),
      fmt::format("{} {} {} {} {}", name, shape, target.architecture, name_of(phase), candidate.config.text()), ""};
  for (const Step& step : candidate.family->build(request, candidate.config).steps) {
    if (step.name == compiled.family) compiled.log = nvrtc.compile(step.source, target.architecture).log;
    if (step.name != compiled.family && whole) nvrtc.compile(step.source, target.architecture);
  }
  return compiled;
}

void upload(const Runner& runner, const Workload& workload, const char* name) {
  const HostTensor& tensor = workload.inputs.at(name);
  device().upload(runner.tensors().find(name)->data, tensor.bytes().data(), tensor.bytes().size());
}

}  // namespace

TEST_SUITE_BEGIN("nvrtc");

TEST_CASE("built-in specs compile for tensor cores") {
  const std::vector<std::string> names = Spec::builtin_names();
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (const std::string why = dense_attention_objection(make_problem(Spec::load(names[i]), {})); !why.empty()) {
      MESSAGE("skipped " << names[i] << " on mma: " << why);
      continue;
    }
    for (std::size_t turn = 0; turn < static_cast<std::size_t>(rounds(1, 2 * capabilities.size())); ++turn) {
      const std::size_t pick = i + turn;
      const Phase phase = pick / capabilities.size() % 2 == 0 ? Phase::prefill : Phase::decode;
      const Compiled compiled =
          compile_default(names[i], {}, "", capabilities[pick % capabilities.size()], phase, i % 5 == 0);
      CHECK_MESSAGE(compiled.family == "mma", compiled.description);
    }
  }
}

TEST_CASE("the default configs of the benchmark shapes spill nothing") {
  struct Benchmark {
    const char* spec;
    Overrides overrides;
    const char* shape;
    Phase phase;
  };
  const Overrides paged = {{"kv_layout", "paged"}};
  const std::vector<Benchmark> benchmarks = {{"causal", {}, "", Phase::prefill},
                                             {"causal", {}, "head_dim=64", Phase::prefill},
                                             {"causal", {}, "head_dim=256", Phase::prefill},
                                             {"plain", {}, "", Phase::prefill},
                                             {"window-softcap", {}, "", Phase::prefill},
                                             {"documents", {}, "", Phase::prefill},
                                             {"causal", paged, "", Phase::decode},
                                             {"deepseek-v3-mla", paged, "heads=16", Phase::decode},
                                             {"deepseek-v3-mla", paged, "", Phase::decode}};
  for (const auto& [spec, overrides, shape, phase] : benchmarks) {
    for (const int capability : capabilities) {
      const Compiled compiled = compile_default(spec, overrides, shape, capability, phase, false);
      const bool clean =
          compiled.log.find(" 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads") != std::string::npos;
      CHECK_MESSAGE(clean, compiled.description << "\n" << compiled.log);
    }
  }
}

TEST_SUITE_END();

TEST_SUITE_BEGIN("cuda");

TEST_CASE("a captured graph gives the new answer when the lengths change") {
  using Handle = cuda::Driver::Handle;
  const Workload workload = make("dtype = f16\nkv_layout = paged\nmask = k <= q",
                                 "batch=3,q_len=1,kv_len=1500,heads=4,kv_heads=1,head_dim=64", Lengths::equal);
  const Runner runner(device(), workload);
  const Plan plan = runner.plan();
  const Buffer workspace = device().allocate(plan.workspace_bytes());
  const SharedLibrary library("the driver", {"libcuda.so.1"});
  const auto call = [&](const char* name, auto... args) {
    REQUIRE(library.function<int(decltype(args)...)>(name)(args...) == 0);
  };
  const cuda::PrimaryContext context(0);
  const cuda::PrimaryContext::Entered entered(context);

  Handle stream = nullptr;
  Handle graph = nullptr;
  Handle executable = nullptr;
  call("cuStreamCreate", &stream, 0U);
  call("cuStreamBeginCapture_v2", stream, 0);
  plan.launch(runner.tensors(), {.stream = stream, .workspace = workspace.get()});
  call("cuStreamEndCapture", stream, &graph);
  call("cuGraphInstantiateWithFlags", &executable, graph, 0ULL);
  for (const std::array<double, 3> lengths : {std::array{1500.0, 3.0, 0.0}, std::array{700.0, 700.0, 1499.0}}) {
    for (std::size_t b = 0; b < lengths.size(); ++b)
      workload.inputs.at("kv_lens").set(static_cast<std::int64_t>(b), lengths[b]);
    upload(runner, workload, "kv_lens");
    call("cuGraphLaunch", executable, stream);
    const HostTensors outputs = workload.make_outputs();
    for (const auto& [name, tensor] : outputs)
      device().download(tensor.bytes().data(), runner.tensors().find(name)->data, tensor.bytes().size());
    const HostBinding host(workload);
    CHECK(Verifier(host).check(outputs).failure == "");
  }
  call("cuGraphExecDestroy", executable);
  call("cuGraphDestroy", graph);
  call("cuStreamDestroy_v2", stream);
}

TEST_CASE("with a fixed split, the rest of the batch cannot change a bit") {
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

TEST_CASE("wide heads, slices and deep pipelines") {
  const std::string shape = "batch=2,q_len=3,kv_len=100,heads=6,kv_heads=1,";
  CHECK(mismatch(make("dtype = f16\npe_dim = 64\nvalue = k\nkv_layout = paged", shape + "head_dim=512"),
                 {.family = "mma"}) == "");
  CHECK(mismatch(make("dtype = f16", shape + "head_dim=512"), {.family = "mma"}) == "");
  CHECK(mismatch(make("dtype = f16\npe_dim = 8", shape + "head_dim=144,value_dim=200"),
                 {.config = "k_slice=64,v_slice=128,stages=5,column_warps=2"}) == "");
}

TEST_CASE("evicting the caches leaves the tensors alone") {
  const Workload workload = make("dtype = f32", "q_len=1,kv_len=9,heads=1,head_dim=8");
  Runner runner(device(), workload);
  device().state()->backend->evict_caches();
  const HostBinding host(workload);
  CHECK(Verifier(host).check(runner.run(runner.plan())).failure == "");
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

#endif
