// The reference's backward pass against finite differences of its forward pass. No kernel runs.

#include <cmath>

#include <doctest/doctest.h>

#include "generator/problem/identity.h"
#include "support/arithmetic.h"
#include "support/elements.h"
#include "tests/support/helpers.h"
#include "tuner/reference/reference.h"

namespace attnjit::test {
namespace {

constexpr const char* header =
    "kind = backward\ndtype = f32\ntensor t: float[heads, 5]\nlet x = t[h, k - q + 2]\nlet y = t[kv_h, 1]\n";

/// The sum of `out * grad_out` and `lse * grad_lse`, in float64.
double loss(const Workload& backward) {
  const HostBinding host(backward.forward());
  const auto reference = std::move(Reference::create(host).front());
  const Dims rows = reference->rows();
  double sum = 0;
  for (std::int64_t row = 0; row < rows[0] * rows[1] * rows[2]; ++row) {
    const Dims at = unravel(row, rows);
    for (const Expectation& output : reference->compute(at[0], at[1], at[2])) {
      if (output.output == "max_scores") continue;
      const std::byte* gradient = address_of(backward.inputs.at("grad_" + output.output).view(), output.position);
      for (std::size_t i = 0; i < output.values.size(); ++i)
        sum += output.values[i] == -infinity ? 0 : output.values[i] * read_element(DType::f32, gradient + 4 * i);
    }
  }
  return sum;
}

HostTensors gradients_of(Workload& workload) {
  for (const auto& [name, result] : run_reference(workload.forward())) workload.inputs.at(name) = result;
  return run_reference(workload);
}

void check_by_differences(const std::string& spec) {
  INFO(spec);
  Workload workload = make(header + spec, "batch=3,q_len=4,kv_len=6,heads=4,kv_heads=2,head_dim=3");
  // No entry is within a step of a kink or a jump.
  if (workload.inputs.contains("t"))
    fill(workload.inputs.at("t"), [](std::int64_t i) { return static_cast<double>(i * 7 % 20 - 10) * 0.13 + 0.076; });
  if (workload.inputs.contains("k_pe")) {
    const HostTensor shared(DType::f32, {3, 6, 1, 2});
    fill(shared, [](std::int64_t i) { return std::sin(static_cast<double>(i)); });
    workload.inputs.at("k_pe") = shared;
  }
  double largest = 0;
  for (const auto& [name, gradient] : gradients_of(workload)) {
    const HostTensor& input = workload.inputs.at(name.substr(name.find('_') + 1));
    for (std::int64_t i = 0; i < input.elements(); i += name == "grad_t" ? 1 : 5) {
      // Only what depends on `s` keeps float64, so a smaller step would drown in f32's rounding.
      constexpr double step = 0x1p-9;
      const double value = input.get(i);
      const auto loss_at = [&](double offset) {
        input.set(i, value + offset);
        return loss(workload);
      };
      const double slope = (loss_at(step) - loss_at(-step)) / (2 * step);
      input.set(i, value);
      INFO(name, " element ", i);
      CHECK(gradient.get(i) == doctest::Approx(slope).epsilon(1e-3));
      largest = std::max(largest, std::abs(slope));
    }
  }
  CHECK(largest > 0.1);
}

}  // namespace

TEST_SUITE_BEGIN("derivatives");

TEST_CASE("every operator") {
  for (const std::string score :
       {"s + x - y", "y - s * x", "s / (2 + x * x)", "(3 + sin(s)) ** cos(x)", "s ** 3 / 8 + 2 ** x",
        "exp(s / 2) * exp2(x / 2)", "log(2 + s * s) + log2(9 + x)", "sqrt(5 + x) * rsqrt(1 + s * s)",
        "tanh(s + x) + sigmoid(s * y)", "abs(x) * s + min(x, y) + max(x, 0.3) * clamp(y, -1, 1)",
        "s * floor(x) + ceil(y) * int(x) + (x > y)", "s + x % 0.7 + y // 0.7", "s * x if k % 2 == 0 else s + x * y",
        "log1p(s * s) + erf(s * x)", "softplus(s + x) * relu(y) + softplus(0 * x) + softplus(30 + y)",
        "where(k % 2 == 0, s, x) + sum(cos(i * pi * x) for i in range(3))"})
    check_by_differences("score = " + score);
}

TEST_CASE("every setting that a gradient flows through") {
  for (const char* spec :
       {"", "mask = k <= q\nscale = exp(y / 3) / (1 + q_idx)", "mask = k < q - 3\nsink = y + t[h, q_idx]",
        "out_scale = t[h, d] * y", "normalize = none\nscore = sigmoid(s + x)\nout_scale = y\ndropout = 0.3",
        "dropout = 0.4\ndropout_seed = 5\nsink = y\nout_scale = t[0, d]\nscore = s + x",
        "value = k\nvalue_dim = 2\npe_dim = 2", "q_layout = ragged\nkv_layout = ragged\naxes = bhsd\nscore = s * x",
        "q_layout = ragged\nscore = s + x if k != 1 else -inf"})
    check_by_differences(spec);
}

TEST_CASE("a branch that is not taken, a hidden pair and an overflow in a tail give no NaN") {
  for (const std::string spec :
       {"score = log(s * x) if s * x > 0 else 0", "score = sqrt(max(x, 0)) + s", "score = s + sigmoid(200 * x)",
        "score = s + softplus(200 * x) / 200", "mask = k <= q\nscore = s * sqrt(x * x * (q - k + 0.5))",
        "score = s + log(x * x * (k % 2))"}) {
    Workload workload = make(header + spec, "q_len=9,heads=4,head_dim=3");
    for (const auto& [name, gradient] : gradients_of(workload)) {
      for (std::int64_t i = 0; i < gradient.elements(); ++i)
        REQUIRE_MESSAGE(std::isfinite(gradient.get(i)), spec, name);
    }
  }
}

TEST_CASE("what has no backward pass is refused by name") {
  for (const std::string setting :
       {"kv_layout = paged", "kv_layout = ring", "kv_dtype = q8_0", "v_dtype = e4m3", "normalize = sparsemax"})
    check_rejects([&] { Spec::parse(setting, {{"kind", "backward"}}); }, "no backward pass for '" + setting + "'");
  for (const auto& [setting, value] : {std::pair<std::string, std::string>{"k_scale", "2"},
                                       {"v_scale", "2"},
                                       {"sparse", "true"},
                                       {"q_norm", "1"},
                                       {"rope", "half"}})
    check_rejects([&] { Spec::parse("kind = backward", {{setting, value}}); },
                  "no backward pass for '" + setting + "'");
  check_rejects([] { make("kind = backward\ntensor grad_q: int[3]\nmask = grad_q[k] > 0", "q_len=2"); }, "'grad_q'");
}

TEST_CASE("a pass and dropout change a tuning key, and a spec's own 'dropout' keeps its meaning") {
  const auto meaning = [](const char* spec) { return meaning_of(make_problem(Spec::parse(spec), {})); };
  CHECK(meaning("kind = backward") != meaning(""));
  CHECK(meaning("dropout = 0.5") != meaning(""));
  CHECK(meaning("dropout = 0\ndropout_seed = 3") == meaning(""));
  CHECK(meaning("const dropout = 0.5\nconst dropout_seed = 2\nscale = dropout") == meaning("scale = 0.5"));
  for (const char* spec : {"dropout = 1", "dropout = -0.1"})
    check_rejects([&] { Spec::parse(spec); }, "'dropout' must be from 0 to below 1");
  check_rejects([] { Spec::parse("param dropout_seed: int\ndropout = 0.1"); }, "hides the setting");
  check_rejects([] { Spec::parse("dropout = k / 100"); }, "cannot depend on 'k'");
}

TEST_SUITE_END();

}  // namespace attnjit::test
