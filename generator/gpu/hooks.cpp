#include "generator/gpu/hooks.h"

#include "generator/expr/operators.h"
#include "generator/gpu/logit.h"
#include "generator/kernel/long_sums.h"
#include "support/errors.h"

namespace attnjit::gpu {
namespace {

using enum Var;

/// What depends only on the sequence, or only on the query row, is computed once.
struct Hoisted {
  explicit Hoisted(const Hooks& hooks) {
    Graph& graph = *hooks.graph;
    sequence = {"Sequence",
                "sequence",
                {{"b", graph.variable(b)},
                 {"q_len", hooks.q_len},
                 {"kv_len", hooks.kv_len},
                 {"first_key", hooks.first_key},
                 {"q_offset", hooks.q_offset},
                 {"span_begin", hooks.span_begin},
                 {"span_end", hooks.span_end}}};
    row = {"Row", "row", {{"h", graph.variable(h)}, {"q_idx", graph.variable(q_idx)}}};
    const std::vector per_pair = {hooks.score,     hooks.mask,       hooks.scale, hooks.key_outer,
                                  hooks.key_token, hooks.key_mapped, hooks.kept};
    sequence.add_terms(invariants(per_pair, uses(b), row_variables | uses(k_idx, s)));
    if (hooks.order) {
      sequence.add_terms(invariants({hooks.order->token, hooks.order->is_query}, ~Uses{0}, row_variables));
      sequence.add_terms({hooks.order->tokens, hooks.order->q_len});
    }
    row.add_terms(owned_terms(Along::keys, per_pair));
  }

  Parameters of_sequence(std::vector<Var> variables) const { return {{&sequence}, std::move(variables)}; }

  /// Of a hook of a query row, or with `has_key` of a row and a key, and of `others`.
  Parameters of_row(bool has_key, std::vector<Var> others = {}) const {
    if (has_key) others.insert(others.begin(), k_idx);
    return {{&sequence, &row}, std::move(others)};
  }

  Record sequence, row;
};

/// Of the weight `s`. Sparsemax has no sum that would bring a dropped NaN to the output, so there it stays a NaN.
Expr after_dropout(const Problem& problem, const Hooks& hooks) {
  const Expr weight = hooks.graph->variable(s);
  return select(hooks.kept, weight, problem.modes().normalize == Normalize::sparsemax ? weight * 0 : weight.like(0));
}

/// Whether a tile is full only where an additive mask is zero, and its score then leaves that out.
bool skips_zero_biases(const Source& source) {
  const Expr unbiased = source.context().mask.unbiased_score;
  return source.platform().skips_zero_biases && unbiased != source.context().hooks.score &&
         !unbiased.depends_on(uses(k_idx));
}

void add_constants(Source& source) {
  const Problem& problem = source.problem();
  const Hooks& hooks = source.context().hooks;
  const Geometry& geometry = problem.geometry;
  const Modes& modes = problem.modes();
  source.add_constant("heads", geometry.heads);
  source.add_constant("group", geometry.group());
  source.add_constant("head_dim", geometry.head_dim);
  source.add_constant("value_dim", geometry.value_dim);
  source.add_constant("pe_dim", geometry.pe_dim);
  source.add_constant("listed_block", geometry.block);
  source.add_flag("is_sparse", modes.sparse);
  source.add_flag("has_token_order", hooks.order.has_value());
  // The holes of a token order are as keys on unmapped pages.
  source.add_flag("is_paged", modes.kv_layout == Layout::paged || hooks.order);
  source.add_flag("value_is_key", modes.value_is_key);
  source.add_flag("uses_softmax", modes.normalize == Normalize::softmax);
  source.add_flag("score_can_hide", source.context().mask.score_can_hide);
  source.add_flag("has_k_scale", !hooks.k_scale.is(1));
  source.add_flag("has_v_scale", !hooks.v_scale.is(1));
  source.add_flag("has_dropout", !hooks.kept.is(1));
  source.add_flag("has_sink", bool(hooks.sink));
  // Totals cost registers, and 16-bit weights may lose as much to their own rounding.
  source.add_flag("carries_sums", problem.operand_format() == Format::f32);
  source.add_constant("carried_keys", keys_between_carries(problem));
}

}  // namespace

void add_hooks(Source& source) {
  const Hooks& hooks = source.context().hooks;
  Graph& graph = *hooks.graph;
  const Hoisted hoisted(hooks);
  add_constants(source);
  add_rope_and_norm_hooks(source, "q_norm", hooks.q_norm);
  source.add_record(hoisted.sequence, {{}, {b}});
  source.add_record(hoisted.row, hoisted.of_sequence({h, q_idx}));
  source.add_hook("key_outer", hoisted.of_sequence({k_idx}), hooks.key_outer);
  source.add_hook("key_token", hoisted.of_sequence({k_idx}), hooks.key_token);
  source.add_hook("key_mapped", hoisted.of_sequence({k_idx}), hooks.key_mapped);
  source.add_hook("k_scale", hoisted.of_sequence({h, k_idx, d}), hooks.k_scale);
  source.add_hook("v_scale", hoisted.of_sequence({h, k_idx, d}), hooks.v_scale);
  source.add_hook("scale", hoisted.of_row(false), hooks.scale);
  source.add_hook("score", hoisted.of_row(true, {s}), hooks.score);
  source.add_hook("mask", hoisted.of_row(true), hooks.mask);
  source.add_hook("after_dropout", hoisted.of_row(true, {s}), after_dropout(source.problem(), hooks));
  source.add_hook("out_scale", hoisted.of_row(false, {d}), hooks.out_scale);
  source.add_hook("sink", hoisted.of_row(false), hooks.sink ? hooks.sink : graph.real(0));
  const bool has_rope = source.problem().modes().rope != Rope::none;
  source.add_hook("rope_pos", hoisted.of_row(false), has_rope ? hooks.rope_pos : graph.real(0));
  if (hooks.keep) source.add_hook("keep", hoisted.of_row(true), hooks.keep);

  const Expr zero = graph.integer(0);
  const bool is_sparse = source.problem().modes().sparse;
  source.add_hook("list_length", {}, is_sparse ? hooks.list_length : zero);
  source.add_hook("listed_begin", hoisted.of_sequence({h, q_idx, d}), is_sparse ? hooks.listed_begin : zero);
  source.add_hook("listed_end", hoisted.of_sequence({h, q_idx, d}), is_sparse ? hooks.listed_end : zero);

  // Under a token order: the token at a place or -1, whether that is a query, and what decides the sequence's phase.
  const Hooks::Order order = hooks.order.value_or(Hooks::Order{zero, graph.boolean(true), {}, zero, zero});
  const Parameters place{{&hoisted.sequence}, {q_idx}, false};
  source.add_hook("ordered_token", place, order.token);
  source.add_hook("ordered_is_query", place, order.is_query);
  source.add_hook("ordered_length", hoisted.of_sequence({}),
                  source.context().batch_invariant ? order.q_len : order.tokens);

  const MaskAnalysis& mask = source.context().mask;
  add_tile_classes(source, skips_zero_biases(source) ? mask.all_visible & mask.all_unbiased : mask.all_visible);
}

void add_tiling(Source& source, const Tiling& tiling, Expr span_begin) {
  source.add_flag("owned_is_ragged", tiling.is_ragged);
  source.add_hook("owned_begin", {{}, {b}}, span_begin);
  source.add_size("owned_tokens", tiling.tokens);
  source.add_size("batch", Symbol::batch);
}

void add_tile_classes(Source& source, Expr is_full) {
  const Hooks& hooks = source.context().hooks;
  Graph& graph = *hooks.graph;
  const Expr visible_class = select(is_full, graph.integer(2), graph.integer(1));
  source.add_hook("classify_tile", Hoisted(hooks).of_sequence({h_lo, h_hi, q_lo, q_hi, k_lo, k_hi}),
                  select(source.context().mask.any_visible, visible_class, graph.integer(0)));
}

Record sequence_record(const Hooks& hooks) { return Hoisted(hooks).sequence; }

void add_logit_hooks(Source& source, const Record* staged, Expr key_factor) {
  const Hooks& hooks = source.context().hooks;
  const Hoisted hoisted(hooks);
  const Logit logit(source.problem(), hooks, hooks.score, key_factor);
  Parameters parameters = hoisted.of_row(true, {s});
  if (staged != nullptr) parameters.records.push_back(staged);
  source.add_hook("logit_core", parameters, logit.core);
  source.add_hook("logit_factor", {}, hooks.graph->real(logit.factor.value_or(1)));
  source.add_flag("has_logit_factor", logit.factor.has_value());
  if (!source.platform().skips_zero_biases) return;
  const bool skips = skips_zero_biases(source) && !key_factor;
  const Logit unbiased = skips ? Logit(source.problem(), hooks, source.context().mask.unbiased_score) : logit;
  source.add_flag("skips_zero_biases", skips);
  source.add_hook("unbiased_core", hoisted.of_row(false, {s}), skips ? unbiased.core : hooks.graph->real(0));
  source.add_hook("unbiased_factor", {}, hooks.graph->real(unbiased.factor.value_or(1)));
  source.add_flag("logit_is_product", logit.core.is(s));
}

void add_mask_key_hooks(Source& source, const Record& staged) {
  const Hooks& hooks = source.context().hooks;
  const Hoisted hoisted(hooks);
  Record key{"MaskKey", "mask_key", {}};
  for (const Expr node : schedule({hooks.mask})) {
    if (node->op == Op::load && node.depends_on(uses(k_idx)) && !node.depends_on(row_variables)) key.add_terms({node});
  }
  source.add_record(key, hoisted.of_sequence({k_idx}));
  std::string shuffled;
  for (const auto& [field, expr] : key.fields)
    shuffled += fmt::format("{}(shuffle(key.{}, lane)), ", source.type_name(expr->type), field);
  source.add_function("MaskKey", "from_lane", {"MaskKey key", "int lane"}, "{" + shuffled + "}");
  source.add_hook("mask", {{&hoisted.sequence, &hoisted.row, &key, &staged}, {k_idx}}, hooks.mask);
}

void add_rope_and_norm_hooks(Source& source, std::string_view name, Expr gain) {
  const Hooks& hooks = source.context().hooks;
  const Rope rope = source.problem().modes().rope;
  // The skeletons name every hook, but an idle one may read tensors that were not passed.
  const Expr zero = hooks.graph->real(0);
  source.add_constant("rope_pairs", rope == Rope::none ? 0 : source.problem().geometry.rope_dim / 2);
  source.add_flag("rope_is_interleaved", rope == Rope::interleaved);
  source.add_rope_frequencies(rope == Rope::none ? zero : hooks.rope_freq);
  source.add_flag(fmt::format("has_{}", name), bool(gain));
  source.add_hook(name, {{}, {d}}, gain ? gain : zero);
  source.add_hook("norm_eps", {}, gain ? hooks.norm_eps : zero);
}

}  // namespace attnjit::gpu
