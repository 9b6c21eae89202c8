#include <cstdlib>

#include <doctest/doctest.h>

#include "generator/candidates.h"
#include "runtime/cpu/backend.h"
#include "runtime/cpu/plugin/plugin.h"
#include "runtime/device_state.h"
#include "tests/helpers.h"
#include "tuner/runner.h"

namespace {
thread_local std::size_t allocations = 0;
}  // namespace

void* operator new(std::size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

namespace attnjit::test {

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

// A wider or narrower kernel is still valid IR for this processor, so its arithmetic can be run here.
TEST_CASE("kernels of every vector width give the right answer") {
  class Widened final : public Backend {
   public:
    explicit Widened(const std::string& architecture)
        : host_(cpu::open_backend({.threads = 1})), target_(cpu_target(architecture)) {}
    const Target& target() const override { return target_; }
    bool uses_host_memory() const override { return true; }
    std::string compiler() const override { return host_->compiler(); }
    std::string compile(const Step& step) const override { return host_->compile(step); }
    std::shared_ptr<const LoadedKernel> load(const Step& step, std::string_view binary) const override {
      return host_->load(step, binary);
    }
    Buffer allocate(std::size_t bytes) const override { return host_->allocate(bytes); }
    void upload(void* to, const void* from, std::size_t bytes) const override { host_->upload(to, from, bytes); }
    void download(void* to, const void* from, std::size_t bytes) const override { host_->download(to, from, bytes); }
    double time(const std::function<void()>& work) const override { return host_->time(work); }

   private:
    std::shared_ptr<const Backend> host_;
    Target target_;
  };
  for (const std::string architecture : {"avx512", "neon"}) {
    const Device widened(
        std::make_shared<Device::State>("cpu", std::make_shared<Widened>(architecture), DeviceOptions()));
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
