// A sliding window on the CPU, with its width chosen at launch.

#include <cmath>
#include <cstdio>
#include <vector>

#include "attnjit/attnjit.h"

int main() try {
  constexpr int tokens = 64;
  constexpr int dim = 32;
  // Equal scores make each output the mean of its window's values, and each value is its token's position.
  std::vector<float> q(tokens * dim);
  std::vector<float> k(q.size());
  std::vector<float> v;
  std::vector<float> out(q.size());
  for (int token = 0; token < tokens; ++token) v.insert(v.end(), dim, static_cast<float>(token));
  const auto view = [](std::vector<float>& data) {
    return attnjit::TensorView{data.data(), attnjit::DType::f32, {1, tokens, 1, dim}};
  };
  const attnjit::Tensors tensors = {{"q", view(q)}, {"k", view(k)}, {"v", view(v)}, {"out", view(out)}};

  const auto device = attnjit::Device::open("cpu");
  const auto spec = attnjit::Spec::parse("param window: int\nmask = 0 <= q - k < window");
  const auto plan = device.plan(spec, tensors);
  const auto workspace = device.allocate(plan.workspace_bytes());
  plan.launch(tensors, {.workspace = workspace.get(), .params = {{"window", 5}}});

  std::printf("The mean of the last five positions is %g\n", out.back());
  return std::abs(out.back() - 61) < 1e-4 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
