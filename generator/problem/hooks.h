#pragma once

#include <memory>
#include <optional>
#include <set>

#include "generator/problem/problem.h"

namespace attnjit {

inline constexpr Uses row_variables = uses(Var::h, Var::q_idx);

/// Everything that tells one variant or layout from another, as expressions that a back end prints into its skeletons.
/// Dims are folded in. What remains are the variables `b`, `h`, `q_idx`, `k_idx`, `s` and `d`, and loads of operands.
/// The kinds without queries have empty sequences and no mask.
struct Hooks {
  explicit Hooks(const Problem& problem);

  std::unique_ptr<Graph> graph = std::make_unique<Graph>();

  // Of sequence `b`. All are clamped to the tensors' bounds.
  Expr q_len, kv_len;
  Expr first_key;  ///< Keys before this one have left the ring or, in a kernel, the window.
  Expr q_offset;   ///< Of query 0, along the token axis of `q`.
  /// Spans divide the token axis among the sequences, gaps included, so that every output row has one writer.
  Expr span_begin, span_end;
  Expr kv_offset, kv_span_begin, kv_span_end;  ///< The same three for a dense or ragged cache.

  // Of key `k_idx`, which is from `first_key` and below `kv_len`.
  Expr key_outer, key_token;  ///< Its place along the first two logical axes of the cache.
  Expr key_mapped;            ///< False if the page table hides it; its place is then meaningless.
  Expr slot;

  Expr scale, score, mask, out_scale, rope_freq, rope_pos, norm_eps;
  Expr sink, q_norm;  ///< May be null.
  Expr q_row;
  // Dropout zeroes the weights for which `kept` is false. The others grow by `kept_scale`, which is the same along a
  // row. So `out_scale` is that times the spec's own.
  Expr kept, kept_scale, own_out_scale;
  Expr k_scale, v_scale;  ///< `h` is any query head of the KV head.

  // Under `sparse`, and else null. Entry `d` of the list of row (`h`, `q_idx`) stands for the keys from `listed_begin`
  // to before `listed_end`. There are at most `block` of them, all from `first_key` and below `kv_len`, or none.
  Expr list_length;
  Expr listed_begin, listed_end;

  /// After `reorder_tokens`, `q_idx`, `k_idx` and their ranges count places in a token order, some of which are holes.
  struct Order {
    Expr token;             ///< Of `q`, at place `q_idx`. Negative in a hole.
    Expr is_query, is_key;  ///< False in a hole, and for padding.
    Expr tokens, q_len;     ///< What `span_end` and `q_len` were.
  };
  std::optional<Order> order;

  Expr keep;  ///< Of an indexer, and else null. Like its `mask`, it is the same for every `h` of a KV head.

  // `append` has no sequences: `k_idx` counts the tokens of `k_new`, and `h` its KV heads. It has the key's place,
  // `key_mapped` (false to skip the token), the scales, the hooks of RoPE, `norm_eps`, and this.
  Expr k_norm;  ///< May be null.
};

/// The operands and params that decide which pairs are visible, and so the mask's summaries and the split-KV schedule.
struct BatchInputs {
  static BatchInputs of(const Problem& problem);

  std::set<int> operands;
  std::set<int> params;
};

}  // namespace attnjit
