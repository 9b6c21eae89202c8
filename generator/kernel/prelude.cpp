#include "generator/kernel/prelude.h"

#include <algorithm>

#include "generator/kernel/long_sums.h"
#include "generator/language/settings.h"
#include "support/arithmetic.h"
#include "support/errors.h"

namespace attnjit {

void add_problem_constants(GpuSource& source) {
  const Problem& problem = source.context().problem;
  const Hooks& hooks = source.context().hooks;
  const Geometry& geometry = problem.geometry;
  const Modes& modes = problem.modes();
  source.add_constant("heads", geometry.heads);
  source.add_constant("group", geometry.group());
  source.add_constant("head_dim", geometry.head_dim);
  source.add_constant("value_dim", geometry.value_dim);
  source.add_constant("pe_dim", geometry.pe_dim);
  source.add_constant("rope_pairs", modes.rope == Rope::none ? 0 : geometry.rope_dim / 2);
  source.add_flag("rope_is_interleaved", modes.rope == Rope::interleaved);
  source.add_flag("ragged_queries", modes.q_layout == Layout::ragged);
  source.add_flag("is_sparse", modes.sparse);
  source.add_constant("listed_block", geometry.block);
  source.add_flag("uses_softmax", modes.normalize == Normalize::softmax);
  source.add_flag("has_sink", bool(hooks.sink));
  source.add_flag("has_q_norm", bool(hooks.q_norm));
  source.add_flag("has_lse", problem.has("lse"));
  // Totals cost registers, and 16-bit weights may lose as much to their own rounding.
  source.add_flag("carries_sums", problem.operand_format() == Format::f32);
  source.add_constant("carried_keys", keys_between_carries(problem));
}

void add_tile_constants(GpuSource& source, RowTile rows, int tile_keys) {
  source.add("\n");
  source.add_constant("tile_tokens", rows.tokens);
  source.add_constant("tile_heads", rows.heads);
  source.add_constant("tile_keys", tile_keys);
}

void add_schedule_constants(GpuSource& source, const Splitting& splitting, int tile_keys) {
  source.add_constant("least_part_tiles", static_cast<int>(ceil_div(Splitting::least_part_keys, tile_keys)));
  source.add_constant("fixed_part_tiles", static_cast<int>(ceil_div(splitting.fixed_keys, tile_keys)));
  source.add_constant("most_fixed_parts", Splitting::most_fixed_parts);
}

HoistedRecords::HoistedRecords(const Hooks& hooks)
    : sequence{{"b", hooks.graph->variable(Var::b)}, {"q_len", hooks.q_len},       {"kv_len", hooks.kv_len},
               {"first_key", hooks.first_key},       {"q_offset", hooks.q_offset}, {"span_begin", hooks.span_begin},
               {"span_end", hooks.span_end}},
      row{{"h", hooks.graph->variable(Var::h)}, {"q_idx", hooks.graph->variable(Var::q_idx)}} {
  const std::vector per_key = {hooks.score,     hooks.mask,      hooks.scale,
                               hooks.key_outer, hooks.key_token, hooks.key_mapped};
  add_unnamed(sequence, invariants(per_key, uses(Var::b), row_variables | uses(Var::k_idx, Var::s)));
  add_unnamed(row, invariants(per_key, row_variables, uses(Var::k_idx, Var::s)));
}

void HoistedRecords::bind(ExprPrinter& printer, Given given) const {
  const auto bind_record = [&](std::string_view record, const Fields& fields) {
    for (const auto& [field, expr] : fields) {
      if (!expr.constant()) printer.bind(expr, fmt::format("{}.{}", record, field));
    }
  };
  if (given >= Given::sequence) bind_record("sequence", sequence);
  if (given == Given::row) bind_record("row", row);
}

void add_unnamed(HoistedRecords::Fields& fields, const std::vector<Expr>& terms) {
  for (const Expr term : terms) {
    if (std::ranges::count(fields, term, &HoistedRecords::Fields::value_type::second) == 0)
      fields.emplace_back(fmt::format("term{}", fields.size()), term);
  }
}

std::vector<HookFunction> hook_functions(const Context& context) {
  const Hooks& hooks = context.hooks;
  const auto real_if = [&](bool used, Expr hook) { return used ? hook : hooks.graph->real(0); };
  const auto if_listed = [&](Expr hook) { return hook ? hook : hooks.graph->integer(0); };
  return {{"span_begin", Given::nothing, {Var::b}, hooks.span_begin},
          {"key_outer", Given::sequence, {Var::k_idx}, hooks.key_outer},
          {"key_token", Given::sequence, {Var::k_idx}, hooks.key_token},
          {"key_mapped", Given::sequence, {Var::k_idx}, hooks.key_mapped},
          {"k_scale", Given::sequence, {Var::h, Var::k_idx, Var::d}, hooks.k_scale},
          {"v_scale", Given::sequence, {Var::h, Var::k_idx, Var::d}, hooks.v_scale},
          {"scale", Given::row, {}, hooks.scale},
          {"score", Given::row, {Var::k_idx, Var::s}, hooks.score},
          {"mask", Given::row, {Var::k_idx}, hooks.mask},
          {"out_scale", Given::row, {Var::d}, hooks.out_scale},
          {"sink", Given::row, {}, real_if(bool(hooks.sink), hooks.sink)},
          {"q_norm", Given::nothing, {Var::d}, real_if(bool(hooks.q_norm), hooks.q_norm)},
          {"norm_eps", Given::nothing, {}, real_if(bool(hooks.q_norm), hooks.norm_eps)},
          {"rope_pos", Given::row, {}, real_if(context.problem.modes().rope != Rope::none, hooks.rope_pos)},
          {"list_length", Given::nothing, {}, if_listed(hooks.list_length)},
          {"listed_begin", Given::sequence, {Var::h, Var::q_idx, Var::d}, if_listed(hooks.listed_begin)},
          {"listed_end", Given::sequence, {Var::h, Var::q_idx, Var::d}, if_listed(hooks.listed_end)}};
}

}  // namespace attnjit
