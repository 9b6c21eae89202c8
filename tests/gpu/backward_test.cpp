// The families of the backward pass, on the GPU, real or emulated, in $ATTNJIT_TEST_DEVICE.

#include "tests/support/backward.h"

#include <cstdlib>

#include <doctest/doctest.h>

#include "generator/candidates.h"
#include "runtime/device_state.h"
#include "support/text.h"
#include "tuner/verifier.h"

namespace attnjit::test {
namespace {

struct Case {
  std::string spec, shape;
};

/// A quick run gives each case to one of the families, in turn.
void check_families(const std::vector<Case>& cases) {
  for (std::size_t turn = 0; const auto& [spec, shape] : cases) {
    const Workload workload = backward("dtype = f16\n" + spec, shape);
    const std::vector<std::string> families = families_for(workload);
    for (int i = 0; i < rounds(1, static_cast<int>(families.size())); ++i) {
      const std::string& family = families[turn++ % families.size()];
      CHECK_MESSAGE(mismatch(workload, {.family = family}) == "", family << "\n" << spec << "\n" << shape);
    }
  }
}

const Device& deterministic_device() {
  static const Device opened = Device::open(environment("ATTNJIT_TEST_DEVICE").value(), {.deterministic = true});
  return opened;
}

}  // namespace

TEST_SUITE_BEGIN("sweeps");

TEST_CASE("16-bit problems take the matrix units by default") {
  const Target& target = device().state()->backend->target();
  const bool has_none = target.api == Target::Api::webgpu || target.api == Target::Api::hip;
  const std::string expected = has_none                           ? "portable_backward"
                               : target.api == Target::Api::metal ? "simdgroup_backward"
                               : target.compute_capability == 90  ? "wgmma_backward"
                                                                  : "mma_backward";
  for (const std::string dims : {"64", "72", "128", "192,value_dim=128", "256"}) {
    for (const std::string spec : {"mask = k <= q", "score = 30 * tanh(s / 30)\ndropout = 0.1", learned}) {
      const Problem problem = make_problem(Spec::parse("kind = backward\ndtype = f16\n" + spec),
                                           Shape::parse("heads=8,kv_heads=2,head_dim=" + dims));
      CHECK_MESSAGE(list_candidates({problem, target, Phase::prefill}).front().family->name() == expected, dims, spec);
    }
  }
}

TEST_CASE("gradients that meet are summed before they are rounded") {
  check_families({{"value = k\nvalue_dim = 21\npe_dim = 12\nq_layout = ragged\nkv_layout = ragged\nmask = k <= q",
                   "batch=3,q_len=70,kv_len=150,heads=4,kv_heads=2,head_dim=36"}});
}

TEST_CASE("a tensor's gradient is summed along each kind of line") {
  const std::string shape = "batch=2,q_len=140,kv_len=150,heads=2,kv_heads=1,head_dim=16";
  check_families({{"tensor t: float[heads, 99]\ntensor u: float[batch, kv_len]\nmask = k <= q\n"
                   "score = s * t[h, 0] + t[h, q - k] + u[b, k_idx]",
                   shape},
                  {"tensor t: float[7, 7]\ntensor bias: float[heads, q_len, kv_len]\n"
                   "score = s + t[q % 7, k % 7] + bias[h, q_idx, k_idx]",
                   shape}});
}

TEST_CASE("in deterministic mode, the order of the blocks changes no bit") {
  const Workload workload =
      backward(std::string("dtype = f16\n") + learned, "batch=2,q_len=140,kv_len=150,heads=2,kv_heads=1,head_dim=16");
  const std::optional<std::string> usual = environment("ATTNJIT_EMULATE_SCHEDULE");
  setenv("ATTNJIT_EMULATE_SCHEDULE", "0", 1);
  Runner first(deterministic_device(), workload);
  const Plan plan = first.plan();
  const HostTensors& expected = first.run(plan);
  CHECK(Verifier(HostBinding(workload)).check(expected).failure == "");
  for (const char* schedule : {"1", "3"}) {
    setenv("ATTNJIT_EMULATE_SCHEDULE", schedule, 1);
    Runner again(deterministic_device(), workload);
    for (const auto& [name, gradient] : again.run(plan)) CHECK_MESSAGE(same_bits(gradient, expected.at(name)), name);
  }
  setenv("ATTNJIT_EMULATE_SCHEDULE", usual.value_or("0").c_str(), 1);
}

TEST_CASE("a tensor that is too large to copy is summed in rounds") {
  const Workload workload = backward("tensor t: float[1100000]\nscore = s + t[(q - k) * 3000 + 500000]",
                                     "batch=2,q_len=70,kv_len=20,heads=2,head_dim=8");
  Runner runner(deterministic_device(), workload);
  const Target& target = device().state()->backend->target();
  const Problem problem(workload.spec.definition(), runner.tensors(), target.row_alignment);
  const Request request{problem, target, Phase::prefill, true};
  const Candidate candidate = list_candidates(request).front();
  const Program program = candidate.family->build(request, candidate.config);
  const HostBinding host(workload);
  CHECK(std::ranges::find(program.steps, "query_gradients", &Step::name)->rounds.evaluate(host.binding()) > 1);
  CHECK(Verifier(host, 1e9).check(runner.run(runner.plan())).failure == "");
}

TEST_SUITE_END();

}  // namespace attnjit::test
