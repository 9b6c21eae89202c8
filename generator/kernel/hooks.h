#pragma once

#include <memory>

#include "generator/problem/problem.h"

namespace attnjit {

inline constexpr Uses row_variables = uses(Var::h, Var::q_idx);

/// Everything that tells one variant or layout from another, as expressions that a back end prints into its skeletons.
/// Dims are folded in. What remains are the variables `b`, `h`, `q_idx`, `k_idx`, `s` and `d`, and loads of operands.
struct Hooks {
  explicit Hooks(const Problem& problem);

  std::unique_ptr<Graph> graph = std::make_unique<Graph>();

  // Of sequence `b`. All are clamped to the tensors' bounds.
  Expr q_len, kv_len;
  Expr first_key;  ///< Keys before this one have left the ring.
  Expr q_offset;   ///< Of query 0, along the token axis of `q`.
  /// Spans divide the token axis among the sequences, gaps included, so that every output row has one writer.
  Expr span_begin, span_end;

  // Of key `k_idx`, which is from `first_key` and below `kv_len`.
  Expr key_outer, key_token;  ///< Its place along the first two logical axes of the cache.
  Expr key_mapped;            ///< False if the page table hides it; its place is then meaningless.
  Expr slot;

  Expr scale, score, mask, out_scale, rope_freq, rope_pos, norm_eps;
  Expr sink, q_norm;      ///< May be null.
  Expr k_scale, v_scale;  ///< `h` is any query head of the KV head.
};

}  // namespace attnjit
