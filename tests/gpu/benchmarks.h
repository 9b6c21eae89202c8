#pragma once

#include <string_view>
#include <vector>

#include "attnjit/spec.h"
#include "generator/kernel/family.h"

// The shapes whose default kernels are compiled for real GPUs, and read.
namespace attnjit::test {

struct Benchmark {
  const char* spec;
  Overrides overrides;
  const char* shape;
  Phase phase;
  const char* hopper_family;  ///< Empty where any will do.
};

inline std::vector<Benchmark> benchmarks() {
  const Overrides paged = {{"kv_layout", "paged"}};
  const Overrides backward = {{"kind", "backward"}};
  return {{"causal", {}, "", Phase::prefill, "wgmma"},
          {"causal", {}, "head_dim=64", Phase::prefill, "wgmma"},
          {"causal", {}, "head_dim=256", Phase::prefill, "wgmma"},
          {"plain", {}, "", Phase::prefill, "wgmma"},
          {"window-softcap", {}, "", Phase::prefill, "wgmma"},
          {"documents", {}, "", Phase::prefill, "wgmma"},
          {"causal", {{"dtype", "f32"}, {"kv_dtype", "f16"}}, "", Phase::prefill, "wgmma"},
          {"additive-mask", {}, "", Phase::prefill, "wgmma"},
          {"t5", {}, "", Phase::prefill, "wgmma"},
          {"causal", {{"kv_dtype", "q8_0"}}, "", Phase::prefill, "wgmma"},
          {"causal", {{"kv_dtype", "e4m3"}, {"compute", "e4m3"}}, "", Phase::prefill, "wgmma"},
          {"causal", paged, "", Phase::decode, ""},
          {"causal", {{"kv_layout", "paged"}, {"kv_dtype", "e4m3"}}, "", Phase::decode, "mma"},
          {"deepseek-v3-mla", paged, "heads=16", Phase::decode, "wgmma_wide"},
          {"deepseek-v3-mla", paged, "", Phase::decode, "wgmma_wide"},
          {"causal", backward, "", Phase::prefill, "wgmma_backward"},
          {"causal", backward, "head_dim=64", Phase::prefill, "wgmma_backward"},
          {"causal", backward, "head_dim=256", Phase::prefill, "wgmma_backward"},
          {"deepseek-v3-prefill", backward, "", Phase::prefill, "wgmma_backward"},
          {"window-softcap", backward, "", Phase::prefill, "wgmma_backward"},
          {"documents", backward, "", Phase::prefill, "wgmma_backward"},
          {"t5", backward, "", Phase::prefill, "wgmma_backward"}};
}

inline int occurrences(std::string_view part, std::string_view text) {
  int count = 0;
  for (std::size_t at = text.find(part); at != std::string_view::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

}  // namespace attnjit::test
