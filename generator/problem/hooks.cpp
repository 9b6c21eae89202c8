#include "generator/problem/hooks.h"

#include <cmath>
#include <tuple>

#include "generator/expr/operators.h"
#include "generator/language/settings.h"
#include "generator/problem/dropout.h"
#include "support/arithmetic.h"

namespace attnjit {
namespace {

using Role = Axis::Role;

class Lowering {
 public:
  Lowering(const Problem& problem, Hooks& hooks)
      : problem_(&problem),
        hooks_(&hooks),
        graph_(hooks.graph.get()),
        b_(graph_->variable(Var::b)),
        zero_(graph_->integer(0)) {}

  void lower_queries() {
    Hooks& hooks = *hooks_;
    const Expr tokens = extent("q", Role::token);
    hooks.q_offset = hooks.span_begin = zero_;
    hooks.q_len = hooks.span_end = tokens;
    if (problem_->modes().q_layout == Layout::ragged) {
      const auto [begin, end] = interval("q_offsets", tokens);
      hooks.q_offset = begin;
      hooks.q_len = end - begin;
      std::tie(hooks.span_begin, hooks.span_end) = span("q_offsets", tokens);
    }
    hooks.q_len = shortened("q_lens", hooks.q_len);
  }

  void lower_keys() {
    Hooks& hooks = *hooks_;
    const Expr k_idx = graph_->variable(Var::k_idx);
    const Expr capacity = extent("k", Role::token);
    hooks.first_key = hooks.kv_offset = hooks.kv_span_begin = zero_;
    hooks.kv_span_end = capacity;
    hooks.key_mapped = graph_->boolean(true);
    hooks.key_outer = b_;
    hooks.key_token = k_idx;
    switch (problem_->modes().kv_layout) {
      case Layout::dense:
        hooks.kv_len = shortened("kv_lens", capacity);
        break;
      case Layout::ring:
        hooks.kv_len = problem_->has("kv_lens") ? max(read("kv_lens", {b_}), 0) : capacity;
        hooks.first_key = max(hooks.kv_len - capacity, 0);
        hooks.key_token = k_idx % capacity;
        break;
      case Layout::ragged: {
        const auto [begin, end] = interval("kv_offsets", capacity);
        hooks.kv_len = shortened("kv_lens", end - begin);
        hooks.key_outer = zero_;
        hooks.key_token = begin + k_idx;
        hooks.kv_offset = begin;
        std::tie(hooks.kv_span_begin, hooks.kv_span_end) = span("kv_offsets", capacity);
        break;
      }
      case Layout::paged:
        lower_pages();
        return;
    }
    hooks.slot = hooks.key_outer * capacity + hooks.key_token;
  }

  void lower_formulas() {
    Hooks& hooks = *hooks_;
    const Formulas& formulas = problem_->definition->formulas;
    const Expr q_idx = graph_->variable(Var::q_idx);
    const bool dense = problem_->modes().q_layout == Layout::dense;
    meanings_ = {{Var::q_len, hooks.q_len},
                 {Var::kv_len, hooks.kv_len},
                 {Var::slot, hooks.slot},
                 {Var::kv_h, graph_->variable(Var::h) / problem_->geometry.group()},
                 {Var::q_row, (dense ? b_ * extent("q", Role::token) : hooks.q_offset) + q_idx}};
    meanings_[Var::k_start] = lower(formulas.k_start);
    meanings_[Var::k] = meanings_[Var::k_start] + graph_->variable(Var::k_idx);
    meanings_[Var::q] = lower(formulas.q_start) + q_idx;
    hooks.scale = lower(formulas.scale);
    hooks.score = lower(formulas.score);
    hooks.mask = lower(formulas.mask);
    hooks.sink = lower(formulas.sink);
    hooks.q_row = meanings_.at(Var::q_row);
    hooks.own_out_scale = lower(formulas.out_scale);
    lower_dropout();
    hooks.out_scale = hooks.own_out_scale * hooks.kept_scale;
    hooks.q_norm = lower(formulas.q_norm);
    hooks.rope_pos = lower(formulas.rope_pos);
    if (problem_->modes().kind == Kind::indexer) hooks.keep = lower(formulas.keep);
    lower_element_formulas();
  }

  void lower_list() {
    Hooks& hooks = *hooks_;
    const int block = problem_->geometry.block;
    std::vector position = {hooks.q_offset + graph_->variable(Var::q_idx), meanings_.at(Var::kv_h),
                            graph_->variable(Var::d)};
    if (problem_->modes().q_layout == Layout::dense) position.insert(position.begin(), b_);
    hooks.list_length = graph_->extent(problem_->index_of("indices"), static_cast<int>(position.size()) - 1);
    const Expr entry = read("indices", position);
    // An entry that is out of range moves to the end of the sequence, before its product can overflow.
    const Expr first = select((entry >= 0) & (entry <= (hooks.kv_len - 1) / block), entry * block, hooks.kv_len);
    hooks.listed_end = first + min(hooks.kv_len - first, block);
    hooks.listed_begin = min(max(first, hooks.first_key), hooks.listed_end);
  }

  void lower_no_sequences() {
    Hooks& hooks = *hooks_;
    hooks.q_len = hooks.kv_len = hooks.first_key = hooks.q_offset = hooks.span_begin = hooks.span_end = zero_;
    hooks.mask = graph_->boolean(true);
    hooks.score = graph_->variable(Var::s);
  }

  void lower_new_keys() {
    Hooks& hooks = *hooks_;
    const Expr token = graph_->variable(Var::k_idx);
    const Expr capacity = extent("k", Role::token);
    const Expr outers = problem_->modes().kv_layout == Layout::ragged ? graph_->integer(1) : extent("k", Role::outer);
    hooks.slot = read("slots", {token});
    hooks.key_outer = hooks.slot / capacity;
    hooks.key_token = hooks.slot % capacity;
    hooks.key_mapped = (hooks.slot >= 0) & (capacity > 0) & (hooks.key_outer < outers);
    meanings_ = {{Var::slot, hooks.slot}, {Var::kv_h, graph_->variable(Var::h)}};
    hooks.k_norm = lower(problem_->definition->formulas.k_norm);
    hooks.rope_pos = promote(problem_->has("positions") ? read("positions", {token}) : zero_, Type::real);
    lower_element_formulas();
  }

 private:
  void lower_dropout() {
    Hooks& hooks = *hooks_;
    const Formulas& formulas = problem_->definition->formulas;
    const Expr one = graph_->real(1);
    hooks.kept = graph_->boolean(true);
    hooks.kept_scale = one;
    if (!formulas.dropout) return;
    const Expr share = lower(formulas.dropout);
    hooks.kept = is_kept(share, lower(formulas.dropout_seed));
    // A param or a tensor can reach 1, and then drops every weight.
    hooks.kept_scale = select(share >= 1, one.like(0), one / (one - share));
  }

  void lower_element_formulas() {
    Hooks& hooks = *hooks_;
    const Formulas& formulas = problem_->definition->formulas;
    hooks.k_scale = lower(formulas.k_scale);
    hooks.v_scale = problem_->modes().value_is_key ? hooks.k_scale : lower(formulas.v_scale);
    hooks.norm_eps = lower(formulas.norm_eps);
    hooks.rope_freq = lower(formulas.rope_freq);
  }

  Expr read(std::string_view name, std::vector<Expr> indices) const {
    return graph_->load(problem_->index_of(name), Type::integer, std::move(indices));
  }

  Expr extent(std::string_view name, Role role) const {
    return graph_->extent(problem_->index_of(name), problem_->operand(name).axis_of(role));
  }

  std::pair<Expr, Expr> interval(std::string_view offsets, Expr limit) const {
    const Expr begin = clamp(read(offsets, {b_}), 0, limit);
    return {begin, clamp(read(offsets, {b_ + 1}), begin, limit)};
  }

  /// The first and the last sequence take the tokens that lie before and after them all.
  std::pair<Expr, Expr> span(std::string_view offsets, Expr tokens) const {
    const auto [begin, end] = interval(offsets, tokens);
    return {select(b_ <= 0, zero_, begin),
            select(b_ + 2 < graph_->extent(problem_->index_of(offsets), 0), end, tokens)};
  }

  Expr shortened(std::string_view lengths, Expr room) const {
    return problem_->has(lengths) ? clamp(read(lengths, {b_}), 0, room) : room;
  }

  void lower_pages() {
    Hooks& hooks = *hooks_;
    const int page_size = problem_->geometry.page_size;
    const Expr k_idx = graph_->variable(Var::k_idx);
    Expr entries = graph_->extent(problem_->index_of("page_table"), problem_->flat_page_table ? 0 : 1);
    if (problem_->flat_page_table) {
      const auto [begin, end] = interval("page_offsets", entries);
      entries = end - begin;
      hooks.key_outer = read("page_table", {begin + k_idx / page_size});
    } else {
      hooks.key_outer = read("page_table", {b_, k_idx / page_size});
    }
    const int most_entries = int32_max / page_size;
    hooks.kv_len = shortened("kv_lens", min(entries, most_entries) * page_size);
    hooks.key_token = k_idx % page_size;
    hooks.key_mapped = (hooks.key_outer >= 0) & (hooks.key_outer < extent("k", Role::outer));
    hooks.slot = hooks.key_outer * page_size + hooks.key_token;
  }

  Expr lower(Expr formula) {
    if (!formula) return {};
    return graph_->import(formula, [&](Expr node, const std::vector<Expr>& args) {
      // Scores tolerate a rounding, and `s / cap` is in the innermost loop.
      if (node->op == Op::div && args[0].depends_on(uses(Var::s)) &&
          std::isnormal(static_cast<float>(1 / args[1].constant().value_or(0)))) {
        return args[0] * (1 / args[1]->value);
      }
      if (node->op != Op::variable) return Expr();
      const auto var = static_cast<Var>(node->index);
      if (node.depends_on(scope::dims)) return graph_->integer(problem_->geometry[var]);
      return meanings_.contains(var) ? meanings_.at(var) : Expr();
    });
  }

  const Problem* problem_;
  Hooks* hooks_;
  Graph* graph_;
  Expr b_;
  Expr zero_;
  std::map<Var, Expr> meanings_;
};

}  // namespace

Hooks::Hooks(const Problem& problem) {
  Lowering lowering(problem, *this);
  if (!problem.has_queries()) {
    lowering.lower_no_sequences();
    if (problem.modes().kind == Kind::append) lowering.lower_new_keys();
    return;
  }
  lowering.lower_queries();
  lowering.lower_keys();
  lowering.lower_formulas();
  if (problem.modes().sparse) lowering.lower_list();
}

BatchInputs BatchInputs::of(const Problem& problem) {
  BatchInputs inputs;
  if (!problem.has_queries()) return inputs;
  const Hooks hooks(problem);
  for (const Expr node : schedule({hooks.q_len, hooks.kv_len, hooks.first_key, hooks.q_offset, hooks.span_begin,
                                   hooks.span_end, hooks.mask, hooks.score})) {
    if (node->op == Op::load) inputs.operands.insert(node->index);
    if (node->op == Op::param) inputs.params.insert(node->index);
  }
  return inputs;
}

}  // namespace attnjit
