#include "generator/cpu/attention/work_item.h"

namespace attnjit::cpu {
namespace {

/// The sequence that holds `token_tile`, and the tile's number within it.
std::pair<Value, Value> locate(Kernel& kernel, const Tiling& tiling, const Value& token_tile) {
  const int tokens = tiling.tile.tokens;
  if (kernel.problem().modes().q_layout == Layout::dense) {
    const Value per_sequence = kernel.size(ceil_div(tiling.tokens, tokens));
    return {token_tile / per_sequence, token_tile % per_sequence};
  }
  const auto first_tile = [&](const Value& b) {
    const Value begin = Scope(kernel).with(Var::b, b).index(kernel.hooks().span_begin);
    return tokens == 1 ? begin : begin / tokens + b;
  };
  Variable lo = kernel.variable(0);
  Variable hi = kernel.variable(kernel.size(Symbol::batch));
  kernel.loop_while([&] { return lo + 1 < hi; },
                    [&] {
                      const Value middle = (lo + hi) / 2;
                      kernel.when(first_tile(middle) <= token_tile, [&] { lo = middle; }, [&] { hi = middle; });
                    });
  const Value b = lo;
  return {b, token_tile - first_tile(b)};
}

/// How many of the `count` places from `first` are left.
Value without_last_holes(Kernel& kernel, const Scope& scope, Expr token, const Value& first, const Value& count) {
  Variable left = kernel.variable(count);
  kernel.loop_while([&] { return (left > 0) & (scope.with(Var::q_idx, first + left - 1)(token) < 0); },
                    [&] { left = left - 1; });
  return left;
}

}  // namespace

void WorkItem::open(Kernel& kernel, const Tiling& tiling, const Value& token_tile, const Span& head_tiles,
                    const std::function<void(const WorkItem&)>& body) {
  const auto [b, number] = locate(kernel, tiling, token_tile);
  kernel.loop(head_tiles.begin, head_tiles.end, 1, [&](const Value& head_tile) {
    open(kernel, tiling.tile, b, number, head_tile * tiling.tile.heads, [&](WorkItem item) {
      item.next_head = min(head_tile + 1, head_tiles.end - 1) * tiling.tile.heads;
      body(item);
    });
  });
}

void WorkItem::open(Kernel& kernel, RowTile tile, const Value& b, const Value& number, const Value& first_head,
                    const std::function<void(const WorkItem&)>& body) {
  const Hooks& hooks = kernel.hooks();
  Scope scope = Scope(kernel).with(Var::b, b);
  scope.hoist({hooks.q_len, hooks.q_offset, hooks.span_begin, hooks.span_end});
  const Value span = scope.index(hooks.span_end) - scope.index(hooks.span_begin);
  Value tokens = min(span - number * tile.tokens, tile.tokens);
  Value length = kernel.context().batch_invariant ? scope.index(hooks.q_len) : span;
  if (hooks.order) {
    scope.hoist(invariants({hooks.order->token, hooks.order->is_query}, ~Uses{0}, row_variables));
    tokens = without_last_holes(kernel, scope, hooks.order->token, number * tile.tokens, tokens);
    length = scope.index(kernel.context().batch_invariant ? hooks.order->q_len : hooks.order->tokens);
  }
  const Value long_enough = kernel.size(Symbol::least_span) <= length;
  const Value short_enough = length <= kernel.size(Symbol::most_span);
  kernel.when((tokens > 0) & long_enough & short_enough, [&] {
    scope.hoist({hooks.kv_len, hooks.first_key});
    const std::vector<Expr> per_key = {hooks.score,     hooks.mask,    hooks.key_outer,
                                       hooks.key_token, hooks.k_scale, hooks.v_scale};
    scope.hoist(
        invariants(per_key, uses(Var::b) | uses_param | uses_tensor, row_variables | uses(Var::k_idx, Var::s, Var::d)));
    const Value first_token = scope.index(hooks.span_begin) + number * tile.tokens;
    const Value first_query = first_token - scope.index(hooks.q_offset);
    body({.tile = tile,
          .order = hooks.order,
          .scope = scope,
          .b = b,
          .first_token = first_token,
          .first_head = first_head,
          .first_kv_head = first_head / kernel.problem().geometry.group(),
          .next_head = first_head,
          .first_query = first_query,
          .rows = tokens * tile.heads,
          .queries = {max(first_query, 0), min(first_query + tokens, scope.index(hooks.q_len)) - 1}});
  });
}

Row WorkItem::row(const Value& r) const {
  const Value token = (r.to(Scalar::i32) / tile.heads).to(Scalar::i64);
  const Value head = first_head + r.to(Scalar::i32) % tile.heads;
  const Value query = first_query + token;
  const Value q_idx = max(min(query, queries.hi), queries.lo);
  if (order) {
    const Scope place = scope.with(Var::h, head).with(Var::q_idx, query);
    return {max(place.index(order->token), 0), head, place(order->is_query), place};
  }
  return {first_token + token, head, (queries.lo <= query) & (query <= queries.hi),
          scope.with(Var::h, head).with(Var::q_idx, q_idx)};
}

Value WorkItem::has_token(const Value& r) const {
  return order ? row(r).scope(order->token) >= 0 : r.builder().constant(1, Scalar::i1);
}

Range WorkItem::queries_of(const Value& first_row, int count) const {
  const Value first = first_query + first_row / tile.heads;
  const Value last = first_query + (first_row + (count - 1)) / tile.heads;
  return {max(first, queries.lo), min(last, queries.hi)};
}

}  // namespace attnjit::cpu
