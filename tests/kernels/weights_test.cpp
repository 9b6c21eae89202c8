// `kind = weights` and `max_scores`, on the device that $ATTNJIT_TEST_DEVICE names.

#include <cmath>

#include <doctest/doctest.h>

#include "support/arithmetic.h"
#include "tests/support/helpers.h"
#include "tests/support/launch.h"
#include "tuner/reference/reference.h"
#include "tuner/verifier.h"

namespace attnjit::test {
namespace {

Workload weights(const std::string& spec, const std::string& shape, Lengths lengths = Lengths::uneven) {
  return make("kind = weights\n" + spec, shape, lengths);
}

HostTensors run(const Workload& workload, const HostTensors& outputs, const PlanOptions& options = {}) {
  const Launch launch(workload, outputs);
  const Plan plan = device().plan(workload.spec, launch.tensors, options);
  return launch.run(plan, device().allocate(plan.workspace_bytes()));
}

/// Attention's outputs, and `max_scores`.
HostTensors with_max_scores(const Workload& workload) {
  HostTensors outputs = workload.make_outputs();
  outputs.emplace("max_scores", HostTensor(DType::f32, outputs.at("lse").shape()));
  return outputs;
}

}  // namespace

TEST_SUITE_BEGIN("weights");

TEST_CASE("the weights are what attention gives for one-hot values") {
  constexpr int keys = 24;
  const Workload attention = make("dtype = f32\nmask = k <= q\nsink = h\ndropout = 0.3",
                                  "q_len=9,kv_len=24,heads=2,kv_heads=1,head_dim=24", Lengths::equal);
  fill(attention.inputs.at("v"), [](std::int64_t i) { return i / keys == i % keys ? 1 : 0; });
  const HostTensor expected = run_reference(attention).at("out");
  Workload workload{Spec::parse(attention.spec.definition()->sources.front().text, {{"kind", "weights"}}),
                    attention.inputs};
  workload.inputs.erase("v");
  const HostTensor actual = run(workload, workload.make_outputs()).at("weights");
  REQUIRE(actual.elements() == expected.elements());
  for (std::int64_t i = 0; i < actual.elements(); ++i) REQUIRE(std::abs(actual.get(i) - expected.get(i)) < 1e-6);
}

TEST_CASE("each output can be asked for alone, and one must be") {
  const Workload workload = weights("dtype = f16\nq_layout = ragged\nkv_layout = paged\nmask = 0 <= q - k < 90",
                                    "batch=3,q_len=50,kv_len=211,heads=4,kv_heads=2,head_dim=16");
  const HostBinding host(workload);
  const Verifier verifier(host);
  const HostTensors all = workload.make_outputs();
  CHECK(all.size() == 2);
  for (const auto& output : all) CHECK_MESSAGE(verifier.check(run(workload, {output})).failure == "", output.first);
  check_rejects([&] { run(workload, {}); }, "needs one of its outputs");
}

TEST_CASE("an output with fewer keys holds the first, and one with more ends in zeros") {
  const Workload workload = weights("dtype = f32", "q_len=5,kv_len=40,heads=1,head_dim=8", Lengths::equal);
  const HostTensors whole = run_reference(workload);
  for (const std::int64_t keys : {0, 17, 300}) {
    const HostTensors outputs = {{"weights", {DType::f32, {1, 5, 1, keys}}},
                                 {"key_totals", {DType::f32, {1, 1, keys}}}};
    for (const auto& [name, output] : run(workload, outputs)) {
      for (std::int64_t i = 0; i < output.elements(); ++i) {
        const double expected = i % keys < 40 ? whole.at(name).get(i / keys * 40 + i % keys) : 0;
        REQUIRE_MESSAGE(std::abs(output.get(i) - expected) < 1e-6, name, " of ", keys);
      }
    }
  }
}

TEST_CASE("key_totals takes memory that is linear in the length") {
  const auto workspace = [](std::int64_t length) {
    const TensorView rows{nullptr, DType::f32, {1, length, 2, 8}};
    const Tensors tensors = {{"q", rows}, {"k", rows}, {"key_totals", {nullptr, DType::f32, {1, 2, length}}}};
    return device().plan(Spec::parse("kind = weights\nmask = k <= q"), tensors).workspace_bytes();
  };
  CHECK(workspace(1 << 16) <= 2 * workspace(1 << 15));
}

TEST_CASE("a NaN reaches its row's weights, and no other's") {
  for (const char* normalize : {"softmax", "sparsemax", "none"}) {
    const Workload workload =
        weights(std::string("mask = k <= q\nnormalize = ") + normalize, "q_len=12,heads=1,head_dim=8", Lengths::equal);
    workload.inputs.at("q").set(std::int64_t{5} * 8, std::nan(""));
    CHECK_MESSAGE(mismatch(workload) == "", normalize);
  }
}

TEST_CASE("max_scores is exact in every family, and leaves out the sink") {
  // A score that rises slowly is what a lagging row max would miss.
  for (const std::string lengths : {"q_len=1,kv_len=700", "q_len=70,kv_len=150"}) {
    const Workload workload = make("dtype = f16\nscore = s + k / 100\nmask = k < q - 100\nsink = 8",
                                   lengths + ",batch=2,heads=2,kv_heads=1,head_dim=64");
    const HostBinding host(workload);
    const Verifier verifier(host);
    for (const std::string& family : families_for(workload))
      CHECK_MESSAGE(verifier.check(run(workload, with_max_scores(workload), {.family = family})).failure == "", family);
  }
}

TEST_CASE("a spec's own tensor may be named max_scores") {
  CHECK(mismatch(make("tensor max_scores: float[heads]\nsink = max_scores[h]", "q_len=3,heads=2,head_dim=8")) == "");
}

TEST_SUITE_END();

}  // namespace attnjit::test
