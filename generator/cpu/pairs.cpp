#include "generator/cpu/pairs.h"

#include <algorithm>
#include <array>

namespace attnjit::cpu {
namespace {

bool can_pair(const Problem& problem) {
  // Strides have no say, so that they cannot change a bit in deterministic mode.
  const auto is_plain = [&](const char* name) {
    return !problem.has(name) || problem.operand(name).dtype == DType::bf16;
  };
  const Hooks hooks(problem);
  const Modes& modes = problem.modes();
  // A query that is normed or turned would have to be rounded again. Only a softmax's weights are, as on a GPU.
  const bool exact = !hooks.q_norm && modes.rope == Rope::none && hooks.k_scale.is(1) && hooks.v_scale.is(1);
  return exact && (modes.kind == Kind::indexer || modes.normalize == Normalize::softmax) &&
         problem.geometry.head_dim % 2 == 0 && problem.geometry.pe_dim % 2 == 0 &&
         std::ranges::all_of(std::array{"q", "q_pe", "k", "k_pe", "v"}, is_plain);
}

}  // namespace

std::vector<Knob> with_dot_knob(const Request& request, std::vector<Knob> knobs) {
  if (request.target.bf16_dot_speed > 0 && can_pair(request.problem)) knobs.push_back({"dot", {1, 0}, 1, 0});
  return knobs;
}

int elements_per_word(const Config& config) { return config.values().contains("dot") ? 1 + config["dot"] : 1; }

double product_speed(const Target& target, const Config& config) {
  return elements_per_word(config) == 2 ? target.bf16_dot_speed : 1;
}

Value multiply_add(const Kernel& kernel, int per_word, const Value& x, const Value& y, const Value& sum) {
  if (per_word == 1) return fma(x, y, sum);
  const bool is_arm = kernel.context().target.architecture == "neon";
  return intrinsic(is_arm ? "llvm.aarch64.neon.bfdot" : "llvm.x86.avx512bf16.dpbf16ps.512",
                   {sum, x.bits_as(Scalar::bf16), y.bits_as(Scalar::bf16)});
}

Value pair_of(const Value& first, const Value& second) {
  return (first.zero_extended(Scalar::i32) | second.zero_extended(Scalar::i32) << 16).bits_as(Scalar::f32);
}

Value round_to_pair(const Value& first, const Value& second) {
  const auto rounded = [](const Value& weight) { return weight.bits_as(Scalar::i32) + 0x8000; };
  const Value low = (rounded(first) >> 16) & 0xffff;
  return (low | (rounded(second) & ~0xffff)).bits_as(Scalar::f32);
}

}  // namespace attnjit::cpu
