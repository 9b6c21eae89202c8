// Values at the edges of f32, through every family of the device that `device()` names.

#include <cmath>

#include <doctest/doctest.h>

#include "support/arithmetic.h"
#include "support/errors.h"
#include "tests/support/helpers.h"
#include "tuner/runner.h"
#include "tuner/verifier.h"

namespace attnjit::test {
namespace {

/// Calls `check` with the `out` of each family.
void for_each_output(const Workload& workload, const std::function<void(const HostTensor&)>& check,
                     const std::string& config = "") {
  INFO(workload.spec.definition()->sources.front().text);
  Runner runner(device(), workload);
  for (const std::string& family : families_for(workload)) {
    INFO(family);
    check(runner.run(runner.plan({.family = family, .config = config})).at("out"));
  }
}

/// How many elements lie further than `tolerance`, relatively, from `expected`.
std::int64_t count_unlike(const HostTensor& out, double expected, double tolerance) {
  std::int64_t count = 0;
  for (std::int64_t i = 0; i < out.elements(); ++i) count += std::abs(out.get(i) / expected - 1) <= tolerance ? 0 : 1;
  return count;
}

/// Each family agrees with the reference, and gives NaN in so many rows.
void check_nan_rows(const Workload& workload, std::int64_t rows) {
  INFO(workload.spec.definition()->sources.front().text);
  Runner runner(device(), workload);
  const HostBinding host(workload);
  const Verifier verifier(host);
  for (const std::string& family : families_for(workload)) {
    INFO(family);
    const HostTensors& outputs = runner.run(runner.plan({.family = family}));
    CHECK(verifier.check(outputs).failure == "");
    const HostTensor& out = outputs.at("out");
    std::int64_t count = 0;
    for (std::int64_t i = 0; i < out.elements(); ++i) count += std::isnan(out.get(i)) ? 1 : 0;
    CHECK(count == rows * out.shape()[out.shape().size() - 1]);
  }
}

/// The same with one element replaced.
void check_nan_rows(const Workload& workload, const char* name, std::int64_t index, double value, std::int64_t rows) {
  INFO(std::string(name) << "[" << index << "] = " << value);
  const HostTensor& tensor = workload.inputs.at(name);
  const double before = tensor.get(index);
  tensor.set(index, value);
  check_nan_rows(workload, rows);
  tensor.set(index, before);
}

/// A GPU's kernels take seconds to compile, so a quick run there takes only the first few cases.
template <class Case>
std::span<const Case> sampled(const std::vector<Case>& cases, int quick) {
  const auto all = static_cast<int>(cases.size());
  return std::span(cases).first(static_cast<std::size_t>(device().info().id == "cpu" ? all : rounds(quick, all)));
}

const double nan = std::nan("");

}  // namespace

TEST_SUITE_BEGIN("numerics");

TEST_CASE("log1p, softplus and erf are accurate throughout their range") {
  constexpr int dim = 256;
  const std::array<double (*)(double), 3> functions = {[](double x) { return std::log1p(x); },
                                                       [](double x) { return std::log1p(std::exp(x)); },
                                                       [](double x) { return std::erf(x); }};
  const Workload workload = make(
      "dtype = f32\ntensor x: float[heads, value_dim]\n"
      "out_scale = where(h == 0, log1p(x[h, d]), where(h == 1, softplus(x[h, d]), erf(x[h, d])))",
      fmt::format("q_len=1,kv_len=1,heads=3,head_dim={}", dim), Lengths::equal);
  const HostTensor& x = workload.inputs.at("x");
  fill(workload.inputs.at("v"), [](std::int64_t) { return 1; });
  fill(x, [](std::int64_t i) {
    const double size = 25 * std::exp2(-std::pow(static_cast<double>(i % dim) / 48, 2));
    return i % 2 == 0 || (i < dim && size >= 1) ? size : -size;
  });
  for_each_output(workload, [&](const HostTensor& out) {
    for (std::int64_t i = 0; i < out.elements(); ++i) {
      const double expected = functions[static_cast<std::size_t>(i / dim)](x.get(i));
      REQUIRE_MESSAGE(std::abs(out.get(i) / expected - 1) < 4e-6, "element ", i, " is ", x.get(i));
    }
  });
}

TEST_CASE("equal scores weigh alike, however large") {
  constexpr int dim = 64;
  for (const auto& [spec, largest] : {std::pair{"dtype = f16", 30000.0}, {"dtype = bf16\nscale = 0.3", 150000.0}}) {
    const Workload workload = make(spec, fmt::format("q_len=2,kv_len=3,heads=1,head_dim={}", dim), Lengths::equal);
    fill(workload.inputs.at("v"),
         [](std::int64_t i) { return std::array{1, 2, 6}[static_cast<std::size_t>(i / dim)]; });
    for (const double size : {largest, -largest, largest / 7, largest / 50}) {
      INFO(size);
      fill(workload.inputs.at("q"), [&](std::int64_t) { return std::abs(size); });
      fill(workload.inputs.at("k"), [&](std::int64_t) { return size; });
      for_each_output(workload, [](const HostTensor& out) { CHECK(count_unlike(out, 3, 2.5e-3) == 0); });
    }
  }
}

TEST_CASE("a NaN or +inf score makes its row NaN, and no other") {
  constexpr int queries = 5;
  constexpr int keys = 600;  // Enough for split-KV.
  constexpr int dim = 64;
  const std::vector<std::string> specs = {"dtype = f16\nsink = 1\nscore = 20 * tanh(s / 20) + bias[q_idx, k_idx]",
                                          "dtype = f32\nnormalize = sparsemax\nscore = s + bias[q_idx, k_idx]",
                                          "dtype = bf16\nscore = s + bias[q_idx, k_idx]",
                                          "dtype = f32\nkv_dtype = e4m3\nscore = s + 2 * bias[q_idx, k_idx]"};
  for (const std::string& spec : sampled(specs, 2)) {
    const Workload workload =
        make("tensor bias: float[q_len, kv_len]\nmask = k <= q\n" + spec,
             fmt::format("q_len={},kv_len={},heads=1,head_dim={}", queries, keys, dim), Lengths::equal);
    // Whole tiles are hidden, but for what is planted in them.
    fill(workload.inputs.at("bias"), [](std::int64_t i) { return i % keys < 300 ? -infinity : 0; });
    check_nan_rows(workload, "q", 2 * dim + 7, nan, 1);
    check_nan_rows(workload, "k", (keys - 2) * dim + 7, nan, 2);
    check_nan_rows(workload, "bias", keys + 20, nan, 1);
    check_nan_rows(workload, "bias", keys + 400, infinity, 1);
    check_nan_rows(workload, "bias", keys - 1, nan, 0);  // The mask hides it.
  }
}

TEST_CASE("a NaN logit reaches the output of a merge") {
  const Workload workload = make("kind = merge\ndtype = f32", "q_len=3,heads=2,head_dim=8", Lengths::equal);
  for (const double logit : {nan, -nan, infinity}) check_nan_rows(workload, "lses", 1, logit, 1);
}

TEST_CASE("the verifier refuses a plausible row in the place of NaN") {
  const Workload workload = make("dtype = f32", "q_len=1,kv_len=4,heads=1,head_dim=8", Lengths::equal);
  const HostTensors plausible = run_reference(workload);
  workload.inputs.at("k").set(0, nan);
  const HostBinding host(workload);
  CHECK(Verifier(host).check(plausible).failure != "");
  CHECK(Verifier(host).check(run_reference(workload)).failure == "");
}

TEST_CASE("keys behind a window may hold NaN") {
  constexpr int keys = 165;
  constexpr int dim = 64;
  struct Window {
    std::string spec;
    int first_key;  ///< For the three queries at 162 to 164.
  };
  const std::vector<Window> windows = {
      {"kv_layout = paged\nmask = 0 <= q - k < 8", 155},
      {"tensor pad: int[batch] = 37\nparam left: int = 2147483647\nmask = k_idx >= pad[b] and q - k <= left", 37},
      {"kv_layout = paged\nmask = k <= q and q // 50 == k // 50", 150},
      {"value = k\nk_start = 1000\nmask = not (k < q - 40.5 or k > q)", 122},
      {"kv_layout = ragged\ntensor w: int[heads] = 30 + 70 * h\nmask = abs(k - q) < w[h]", 63},
      {"param w: int = 16\nnormalize = sparsemax\nmask = k <= q if w < 0 else 2 * (q - k) <= w", 154},
      {"kv_dtype = e5m2\nmask = (q >> 5) - (k >> 5) < 2", 128}};
  for (const auto& [spec, first_key] : sampled(windows, 2)) {
    const Workload workload =
        make("dtype = f16\n" + spec,
             fmt::format("q_len=3,kv_len={},heads=2,kv_heads=1,head_dim={},page_size=16", keys, dim), Lengths::equal);
    for (int key = 0; key < first_key; ++key) {
      const auto table = workload.inputs.find("page_table");
      const auto page = table == workload.inputs.end() ? key / 16 : static_cast<int>(table->second.get(key / 16));
      for (const char* name : {"k", "v"}) {
        if (workload.inputs.contains(name)) workload.inputs.at(name).set((16 * page + key % 16) * dim + 5, nan);
      }
    }
    check_nan_rows(workload, 0);
  }
}

TEST_CASE("f32 sums keep a long tail behind a dominant key") {
  constexpr int dim = 64;
  // Each weight of the tail is below half of the sum's last place. With the second logit, so is a whole tile's.
  const std::vector<std::pair<int, double>> rows = {{6000, 16.7}, {1 << 20, 21.0}};
  for (const auto& [keys, logit] : std::span(rows).first(device().info().id == "cpu" ? 2 : 1)) {
    const Workload workload =
        make(fmt::format("dtype = f32\nscore = {} if k == 0 else 0", logit),
             fmt::format("q_len=1,kv_len={},heads=1,head_dim={}", keys, keys > 6000 ? 16 : dim), Lengths::equal);
    const HostTensor& v = workload.inputs.at("v");
    fill(v, [&](std::int64_t i) { return i < v.shape()[3] ? 1 : -1; });
    const double tail = (keys - 1) * std::exp(-logit);
    const auto check = [&](const HostTensor& out) { CHECK(count_unlike(out, (1 - tail) / (1 + tail), 1e-4) == 0); };
    for_each_output(workload, check, device().info().id == "cpu" ? "split=1" : "split=0");
  }
}

TEST_SUITE_END();

}  // namespace attnjit::test
