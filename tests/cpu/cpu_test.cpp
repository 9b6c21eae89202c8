#include <cstdlib>
#include <regex>

#include <doctest/doctest.h>
#include <fmt/format.h>

#include "generator/candidates.h"
#include "runtime/cpu/backend.h"
#include "runtime/cpu/plugin/plugin.h"
#include "runtime/device_state.h"
#include "support/arithmetic.h"
#include "tests/support/allocations.h"
#include "tests/support/forwarding_backend.h"
#include "tests/support/helpers.h"
#include "tuner/runner.h"
#include "tuner/upkeep.h"

namespace attnjit::test {

namespace {

/// What both VDPBF16PS and BFDOT compute, but for their rounding.
std::string spelled_out_dot(int lanes) {
  std::string even = "0";
  std::string odd = "1";
  for (int lane = 1; lane < lanes; ++lane) {
    even += fmt::format(", {}", 2 * lane);
    odd += fmt::format(", {}", 2 * lane + 1);
  }
  return fmt::format(R"(
func.func private @dot(%sum: {0}, %x: {1}, %y: {1}) -> {0} {{
  %wide_x = arith.extf %x : {1} to {2}
  %wide_y = arith.extf %y : {1} to {2}
  %products = arith.mulf %wide_x, %wide_y : {2}
  %even = vector.shuffle %products, %products [{3}] : {2}, {2}
  %odd = vector.shuffle %products, %products [{4}] : {2}, {2}
  %pairs = arith.addf %even, %odd : {0}
  %result = arith.addf %sum, %pairs : {0}
  return %result : {0}
}})",
                     fmt::format("vector<{}xf32>", lanes), fmt::format("vector<{}xbf16>", 2 * lanes),
                     fmt::format("vector<{}xf32>", 2 * lanes), even, odd);
}

/// A wider or narrower kernel is still valid IR for this processor, so its arithmetic can be run here.
class Widened final : public ForwardingBackend {
 public:
  explicit Widened(Target target) : ForwardingBackend(cpu::open_backend({.threads = 1})), target_(std::move(target)) {}
  const Target& target() const override { return target_; }
  std::string compile(const Step& step) const override {
    Step plain = step;
    plain.source = std::regex_replace(step.source, std::regex("llvm.call_intrinsic \"[^\"]*\""), "func.call @dot");
    plain.source += spelled_out_dot(target_.lanes);
    return ForwardingBackend::compile(plain);
  }

 private:
  Target target_;
};

Device device_like(const Target& target, const DeviceOptions& options = {}) {
  return Device(std::make_shared<Device::State>("cpu", std::make_shared<Widened>(target), options));
}

Target with_dot(const std::string& architecture, double speed) {
  Target target = cpu_target(architecture);
  target.bf16_dot_speed = speed;
  return target;
}

}  // namespace

TEST_SUITE_BEGIN("cpu");

TEST_CASE("every instruction set compiles") {
  for (const std::string architecture : {"sse2", "avx2", "avx512", "neon"}) {
    const Target target = cpu_target(architecture);
    const Problem problem =
        make_problem(Spec::load("gemma3-local", {{"k_dtype", "q8_0"}, {"dtype", "f16"}, {"score", "tanh(s)"}}), {});
    for (const Phase phase : {Phase::prefill, Phase::decode}) {
      const Request request{problem, target, phase};
      const Candidate candidate = list_candidates(request).front();
      for (const Step& step : candidate.family->build(request, candidate.config).steps) {
        CHECK_MESSAGE(cpu::plugin().compile(step.source, architecture).find(step.name) != std::string::npos,
                      architecture);
      }
    }
  }
}

TEST_CASE("the other kinds compile for every instruction set") {
  const std::array specs = {"kind = indexer\ntop_k = 9", "normalize = sparsemax\nsparse = true",
                            "kind = append\nk_dtype = e4m3\nv_dtype = q8_0"};
  for (const std::string architecture : {"sse2", "avx512", "neon"}) {
    const Target target = cpu_target(architecture);
    for (const char* spec : specs) {
      const Problem problem = make_problem(Spec::parse(spec), {});
      const Request request{problem, target, Phase::prefill};
      const Candidate candidate = list_candidates(request).front();
      const Step step = candidate.family->build(request, candidate.config).steps.front();
      CHECK_MESSAGE(cpu::plugin().compile(step.source, architecture).find(step.name) != std::string::npos,
                    architecture);
    }
  }
}

TEST_CASE("kernels of every vector width give the right answer") {
  for (const std::string architecture : {"avx512", "neon"}) {
    const Device widened = device_like(cpu_target(architecture));
    for (const char* family : {"blocked", "streaming"}) {
      const Workload workload = make("dtype = f32\nk_dtype = q4_0\nmask = k <= q",
                                     "batch=2,q_len=30,kv_len=100,heads=6,kv_heads=2,head_dim=64");
      CHECK_MESSAGE(mismatch(workload, {.family = family}, widened) == "", architecture);
      const Workload indexer = make("kind = indexer\ndtype = f32\nblock = 6\ntop_k = 7\nmask = k <= q",
                                    "batch=2,q_len=9,kv_len=700,heads=6,kv_heads=2,head_dim=16");
      CHECK_MESSAGE(mismatch(indexer, {.family = family}, widened) == "", architecture);
    }
  }
}

TEST_CASE("streaming takes any head size, format and count of tokens, at every vector width") {
  const std::vector<std::pair<const char*, const char*>> cases = {
      {"dtype = bf16", "q_len=1,heads=8,kv_heads=2,head_dim=73,value_dim=1"},
      {"dtype = f16\npe_dim = 6\nvalue = k\nvalue_dim = 35", "q_len=2,heads=3,kv_heads=1,head_dim=42"},
      {"dtype = f32\nkv_dtype = e4m3\nv_scale = 1 + d // 8", "q_len=11,heads=3,kv_heads=3,head_dim=155"},
      {"dtype = f32\nkv_dtype = q8_0\nv_scale = 1 + slot % 3", "q_len=5,heads=4,kv_heads=2,head_dim=160"}};
  for (const std::string architecture : {"avx512", "avx2", "neon"}) {
    const Device widened = device_like(cpu_target(architecture));
    for (const auto& [spec, shape] : cases) {
      const Workload workload = make(std::string("mask = k <= q\n") + spec, std::string("batch=2,kv_len=77,") + shape);
      CHECK_MESSAGE(mismatch(workload, {.family = "streaming"}, widened) == "", architecture, spec);
    }
  }
}

TEST_CASE("a thread takes runs of heads on short sequences, whose last panels have any width") {
  for (const char* layouts : {"", "q_layout = ragged\nkv_layout = ragged", "kv_layout = paged"}) {
    for (const int tokens : {25, 35, 47, 130}) {
      const Workload workload = make(std::string("dtype = f32\nsink = h / 2\nmask = k <= q + 3 * h\n") + layouts,
                                     fmt::format("batch=17,q_len={},heads=7,kv_heads=7,head_dim=20", tokens));
      CHECK_MESSAGE(mismatch(workload, {.family = "blocked"}) == "", layouts, tokens);
    }
  }
}

TEST_CASE("bf16 dot instructions are compiled where they are fast and apply") {
  const std::map<std::string, std::string> intrinsics = {{"avx512", "dpbf16ps"}, {"neon", "bfdot"}};
  for (const auto& [architecture, intrinsic] : intrinsics) {
    for (const Phase phase : {Phase::prefill, Phase::decode}) {
      const auto default_step = [&](const char* spec, double speed) {
        const Problem problem = make_problem(Spec::parse(spec), {});
        const Target target = with_dot(architecture, speed);
        const Request request{problem, target, phase};
        const Candidate candidate = list_candidates(request).front();
        return candidate.family->build(request, candidate.config).steps.front();
      };
      const Step step = default_step("dtype = bf16", 2);
      CHECK(step.source.find(intrinsic) != std::string::npos);
      CHECK(cpu::plugin().compile(step.source, architecture).find(step.name) != std::string::npos);
      CHECK(default_step("dtype = bf16", 0.5).source.find(intrinsic) == std::string::npos);
      for (const char* spec : {"dtype = f16", "dtype = bf16\nk_dtype = i8", "dtype = bf16\nrope = half"})
        CHECK_MESSAGE(default_step(spec, 2).source.find(intrinsic) == std::string::npos, spec);
    }
  }
}

TEST_CASE("products of bf16 pairs give the right answer") {
  const std::vector<std::pair<const char*, const char*>> cases = {
      {"kv_layout = paged\nmask = 0 <= q - k < 21\nscore = 5 * tanh(s / 5)\nscale = 0.1 + h * 0.01",
       "batch=2,q_len=30,kv_len=151,heads=6,kv_heads=2,head_dim=64,value_dim=48"},
      {"pe_dim = 2", "batch=2,q_len=3,kv_len=50,heads=2,kv_heads=1,head_dim=42,value_dim=7"},
      {"value = k\npe_dim = 32", "batch=3,q_len=2,kv_len=77,heads=8,kv_heads=1,head_dim=64"},
      {"kind = indexer\ntop_k = 7\nscore = max(s, 0)", "batch=2,q_len=9,kv_len=301,heads=6,kv_heads=2,head_dim=32"}};
  for (const std::string architecture : {"avx512", "neon"}) {
    const Device widened = device_like(with_dot(architecture, 2));
    for (const auto& [spec, shape] : cases) {
      const Workload workload = make(std::string("dtype = bf16\n") + spec, shape);
      for (const char* family : {"blocked", "streaming"})
        CHECK_MESSAGE(mismatch(workload, {.family = family, .config = "dot=1"}, widened) == "", architecture, spec);
    }
  }
}

TEST_CASE("the backward pass is right at each vector width, with and without products of bf16 pairs") {
  const std::vector<std::pair<const char*, const char*>> cases = {
      {"tensor t: float[heads]\nmask = 0 <= q - k < 45\nscore = s * t[h]\ndropout = 0.2\nout_scale = 2 + t[h]",
       "batch=2,q_len=70,kv_len=151,heads=6,kv_heads=2,head_dim=64,value_dim=22"},
      {"value = k\nvalue_dim = 32\npe_dim = 6", "batch=2,q_len=11,kv_len=77,heads=3,kv_heads=1,head_dim=50"}};
  for (const auto& [architecture, config] :
       {std::pair{"avx512", "dot=1"}, {"neon", "dot=1"}, {"avx512", "dot=0"}, {"neon", "dot=0"}}) {
    const Device widened = device_like(with_dot(architecture, 2));
    for (const auto& [spec, shape] : cases) {
      const Workload workload =
          run_forward(device(), make(std::string("kind = backward\ndtype = bf16\n") + spec, shape));
      CHECK_MESSAGE(mismatch(workload, {.config = config}, widened) == "", architecture, config, spec);
    }
  }
  for (const auto& [architecture, intrinsic] : {std::pair{"avx512", "dpbf16ps"}, {"neon", "bfdot"}}) {
    const Problem problem = make_problem(Spec::parse("kind = backward\ndtype = bf16"), {});
    const Target target = with_dot(architecture, 2);
    const Request request{problem, target, Phase::prefill};
    const Candidate candidate = list_candidates(request).front();
    const std::vector<Step> steps = candidate.family->build(request, candidate.config).steps;
    const Step& step = *std::ranges::find(steps, "wavefront", &Step::name);
    CHECK(step.source.find(intrinsic) != std::string::npos);
    CHECK(cpu::plugin().compile(step.source, architecture).find(step.name) != std::string::npos);
  }
}

TEST_CASE("a token order changes no result") {
  const std::string image = "mask = abs(q // 10 - k // 10) <= 2 and abs(q % 10 - k % 10) <= 2\n";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {image + "tensor t: float[heads, 9]\nscore = s + t[h, q % 10 - k % 10 + 4] + sin(slot + q_row)", "box_0=4"},
      {image + "kv_layout = paged\nk_start = -37\nsink = h\ndropout = 0.3\nrope = half\nout_scale = 1 + q_idx % 3",
       "box_0=3"},
      {"kv_layout = ragged\nmask = (q - k) % 3 == 0 and 0 <= q - k < 90\nnormalize = sparsemax", "box_0=1"},
      {"tensor m: bool[q_len, kv_len]\nq_start = 2000 * b\nmask = q % 2 == k % 2 and q // 2 % 5 <= k // 2 % 5 and "
       "m[q_idx, k_idx]",
       "box_0=1,box_1=2"}};
  for (const auto& [spec, config] : cases) {
    const Workload workload =
        make("dtype = f32\n" + spec, "batch=3,q_len=130,kv_len=1300,heads=4,kv_heads=2,head_dim=8");
    CHECK_MESSAGE(mismatch(workload, {.config = config}) == "", spec);
  }
}

TEST_CASE("terms that are staged for a tile have their values at every edge of their tensors") {
  const std::string tensors =
      "tensor t: float[heads, 50]\ntensor wide: float[q_len, kv_len]\ntensor flags: bool[heads, q_len, kv_len]\n";
  for (const std::string score :
       {"t[h, k - q + 20] * s", "s + log(1 + abs(q - k)) * t[kv_h, 0] + t[0, k]", "s + wide[q_idx, k_idx - 9]",
        "s + wide[q_idx, k_idx + q_idx] if flags[h, q_idx, k_idx] else -inf"}) {
    for (const std::string settings : {"kv_layout = paged\nmask = k <= q", "kind = backward\nmask = q - k < 77"}) {
      const Workload workload = make(fmt::format("{}dtype = f32\n{}\nscore = {}", tensors, settings, score),
                                     "batch=2,q_len=45,kv_len=203,heads=6,kv_heads=2,head_dim=8,page_size=5");
      if (workload.inputs.contains("page_table")) workload.inputs.at("page_table").set(7, -1);
      CHECK_MESSAGE(mismatch(run_forward(device(), workload), {.config = "panel=2"}) == "", settings, score);
    }
  }
}

TEST_CASE("an additive mask is left out only where a whole tile of it is zero") {
  for (const int q_len : {1, 200}) {
    const std::string spec = q_len == 1 ? "tensor m: float[kv_len]\nscore = 2 * (s + (h + m[k_idx]))"
                                        : "tensor m: float[q_len, kv_len]\nscore = 2 * (s + (h + m[q_idx, k_idx]))";
    const Workload workload =
        make(spec, fmt::format("q_len={},kv_len=700,heads=2,kv_heads=1,head_dim=16", q_len), Lengths::equal);
    const std::map<std::int64_t, double> columns = {{3, 5}, {300, -4}, {470, -infinity}};
    fill(workload.inputs.at("m"), [&](std::int64_t i) {
      return i % 700 >= 600 ? -infinity : i / 700 % 90 == 0 && columns.contains(i % 700) ? columns.at(i % 700) : 0;
    });
    for (const char* family : {"blocked", "streaming"}) CHECK(mismatch(workload, {.family = family}) == "");

    const HostBinding host(workload);
    const Hooks hooks(host.problem());
    const MaskAnalysis analysis = analyse_mask(host.problem(), hooks, {2, 16, 64}, SummaryBudget::grids);
    CHECK_FALSE(analysis.unbiased_score.depends_on(uses_tensor));
    CHECK(analysis.summaries.size() == 1);
  }
}

TEST_CASE("in deterministic mode, strides do not change a bit") {
  const Device widened = device_like(with_dot("avx512", 2), {.deterministic = true});
  const Workload workload = make("dtype = bf16", "q_len=9,kv_len=77,heads=2,kv_heads=1,head_dim=38", Lengths::equal);
  Runner runner(widened, workload);
  const Plan packed = runner.plan();
  CHECK(packed.choices().back().config.find("dot=1") != std::string::npos);
  const HostTensor expected = runner.run(packed).at("out").clone();

  const HostTensors outputs = workload.make_outputs();
  Tensors tensors = views_of(outputs);
  HostTensors spread;
  for (const auto& [name, input] : workload.inputs) {
    const HostTensor& wide = spread.try_emplace(name, input.dtype(), Dims{2 * input.elements()}).first->second;
    for (std::int64_t i = 0; i < input.elements(); ++i) wide.set(2 * i, input.get(i));
    Dims strides;
    for (std::size_t axis = 0; axis < input.shape().size(); ++axis) strides.push_back(2 * input.view().stride(axis));
    tensors.set(name, {wide.view().data, input.dtype(), input.shape(), strides});
  }
  const Plan strided = widened.plan(workload.spec, tensors);
  const Buffer workspace = widened.allocate(strided.workspace_bytes());
  strided.launch(tensors, {.workspace = workspace.get()});
  CHECK(std::ranges::equal(outputs.at("out").bytes(), expected.bytes()));
}

TEST_CASE("a packed database serves processors with and without the dot instruction") {
  const ScratchFolder folder;
  const DeviceOptions strict{.cache_folder = folder.path.string(), .strict = true};
  const Workload workload = make("dtype = bf16", "q_len=1,kv_len=40,heads=2,head_dim=16");
  const Device packer = device_like(with_dot("neon", 0), strict);
  pack(packer, {{Problem(workload.spec.definition(), Runner(packer, workload).tensors(), 1)}});
  for (const double speed : {0.0, 0.5, 2.0})
    CHECK_MESSAGE(mismatch(workload, {}, device_like(with_dot("neon", speed), strict)) == "", speed);
}

TEST_CASE("a launch does not allocate") {
  const Runner runner(
      device(), make("q_layout = ragged\nparam w: int = 9\nmask = k < w", "batch=4,q_len=30,heads=2,head_dim=16"));
  const Plan plan = runner.plan();
  const Buffer workspace = device().allocate(plan.workspace_bytes());
  const LaunchOptions options{.workspace = workspace.get(), .params = {{"w", 20}}};
  plan.launch(runner.tensors(), options);  // The pool starts its threads.
  const std::size_t before = allocations;
  plan.launch(runner.tensors(), options);
  const std::size_t after = allocations;
  CHECK(after == before);
}

TEST_SUITE_END();

}  // namespace attnjit::test
