#include "generator/kernel/tiling.h"

#include "generator/problem/hooks.h"
#include "support/arithmetic.h"

namespace attnjit {

namespace {

/// The queries may begin anywhere in a band.
Size count_places(const TokenOrder& order) {
  if (order.is_natural()) return Symbol::q_tokens;
  return (ceil_div(Size(Symbol::q_tokens), order.tokens_in_band()) + 1) * order.places_in_band();
}

}  // namespace

std::vector<Expr> owned_terms(Along along, const std::vector<Expr>& exprs) {
  constexpr Uses key = uses(Var::k_idx);
  constexpr Uses pair = uses(Var::s, Var::grad);
  return along == Along::keys ? invariants(exprs, row_variables, key | pair)
                              : invariants(exprs, key, row_variables | pair);
}

RowTile row_tile(const Problem& problem, int heads, int rows) {
  const int tile_heads = largest_divisor(heads, rows);
  return {problem.modes().sparse ? 1 : rows / tile_heads, tile_heads};
}

Size key_capacity(const Problem& problem) {
  const bool is_paged = problem.modes().kv_layout == Layout::paged;
  return is_paged ? Size(Symbol::table) * problem.geometry.page_size : Size(Symbol::kv_tokens);
}

Tiling::Tiling(RowTile extents, int heads, bool ragged, Size axis)
    : tile(extents), head_tiles(heads / tile.heads), is_ragged(ragged), tokens(std::move(axis)) {
  const Size batch = Symbol::batch;
  token_tiles = !is_ragged         ? batch * ceil_div(tokens, tile.tokens)
                : tile.tokens == 1 ? tokens
                                   : tokens / tile.tokens + max(batch, 1);
}

Tiling::Tiling(const Problem& problem, RowTile rows, const TokenOrder& order)
    : Tiling(rows, problem.geometry.heads, problem.modes().q_layout == Layout::ragged, count_places(order)) {}

Tiling Tiling::of_keys(const Problem& problem, int tile_keys) {
  return {{tile_keys, 1}, problem.geometry.kv_heads, problem.modes().kv_layout == Layout::ragged, Symbol::kv_tokens};
}

}  // namespace attnjit
