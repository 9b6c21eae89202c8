#pragma once

#include <algorithm>

#include "tests/support/helpers.h"
#include "tuner/runner.h"

namespace attnjit::test {

/// A learned tensor in each hook that can have one.
inline constexpr const char* learned =
    "tensor table: float[heads, 33]\ntensor sinks: float[heads]\ntensor gate: float[q_len, heads, value_dim]\n"
    "mask = k <= q\nscore = s + table[h, q - k]\nsink = sinks[h]\nout_scale = gate[q_idx, h, d]";

/// With the `out` and `lse` of the forward pass. It is in f32 unless `spec` starts with another type.
inline Workload backward(const std::string& spec, const std::string& shape, Lengths lengths = Lengths::uneven) {
  const std::string type = spec.starts_with("dtype") ? "" : "dtype = f32\n";
  return run_forward(device(), make("kind = backward\n" + type + spec, shape, lengths));
}

inline bool same_bits(const HostTensor& x, const HostTensor& y) { return std::ranges::equal(x.bytes(), y.bytes()); }

}  // namespace attnjit::test
