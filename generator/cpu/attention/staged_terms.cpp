#include "generator/cpu/attention/staged_terms.h"

#include <algorithm>

#include "generator/analysis/linear.h"
#include "generator/cpu/products/panel.h"

namespace attnjit::cpu {
namespace {

constexpr Uses computed = uses(Var::s, Var::grad);
/// Beyond these, terms are computed where they are used.
constexpr std::size_t most_terms = 16;

std::vector<Expr> costly(std::vector<Expr> terms) {
  std::erase_if(terms, [](Expr term) { return !is_costly(term); });
  terms.resize(std::min(terms.size(), most_terms));
  return terms;
}

}  // namespace

StagedTerms::StagedTerms(Kernel& kernel, const WorkItem& item, int tile_keys, int padded_rows, Expr score,
                         const std::vector<Expr>& exprs)
    : kernel_(kernel), item_(item), tile_keys_(tile_keys), capacity_(kernel.whole_vectors(tile_keys)) {
  for (const Expr term : costly(owned_terms(Along::queries, exprs))) by_key_.push_back(reserve(term, capacity_));
  // A sparse list's keys are in any order, and its tile has one token.
  if (item.tile.tokens == 1) return;
  const std::vector<Expr> distances = costly(distance_terms(kernel.hooks(), score));
  for (const Expr term : distances)
    by_distance_.push_back(reserve(term, std::int64_t{tile_keys} * item.tile.heads + padded_rows + kernel.lanes()));
  const auto is_done = [&](Expr node) {
    return !node.depends_on(row_variables) || std::ranges::count(distances, node) != 0;
  };
  for (const Expr node : schedule(exprs, is_done)) {
    if (loads_.size() < most_terms && !node.depends_on(computed) && axis_of_keys(node))
      loads_.push_back(reserve(node, std::int64_t{capacity_} * kernel.lanes()));
  }
  if (!loads_.empty()) by_row_ = kernel.floats(kernel.lanes(), capacity_);
}

StagedTerms::Term StagedTerms::reserve(Expr expr, std::int64_t count) const {
  return {expr, kernel_.local(expr->type == Type::real ? Scalar::f32 : Scalar::i32, count)};
}

void StagedTerms::stage_tile(const KeyList& keys) const {
  const int lanes = kernel_.lanes();
  const auto store = [](const std::vector<Term>& terms, Scope scope, const Value& first) {
    for (const Term& term : terms) {
      scope.hoist({term.expr});
      (term.values + first).store(scope(term.expr));
    }
  };
  if (!by_key_.empty()) {
    kernel_.loop(0, keys.count, lanes, [&](const Value& first) {
      store(by_key_, item_.scope.with(Var::k_idx, (keys.k_idx + first).load(lanes)), first);
    });
  }
  if (by_distance_.empty()) return;
  // Entry `i` is for row `i`, moved back by `tile_keys - 1` tokens, and the tile's first key.
  const int heads = item_.tile.heads;
  const Value first_key = keys.k_idx.load();
  const Value last_key = keys.k_idx[keys.count - 1];
  const Value begin = (first_key - last_key + (tile_keys_ - 1)) * heads;
  kernel_.loop(begin, ceil_div(item_.rows, lanes) * lanes + (tile_keys_ - 1) * heads, lanes, [&](const Value& first) {
    const Value i = first.to(Scalar::i32).ramp(lanes);
    const Value head = i % heads;
    const Value token = i / heads;
    const Scope rows = item_.scope.with(Var::h, head + item_.first_head.to(Scalar::i32));
    const Value query = token + (item_.first_query - (tile_keys_ - 1)).to(Scalar::i32);
    store(by_distance_, rows.with(Var::q_idx, query).with(Var::k_idx, first_key), first);
  });
}

void StagedTerms::stage_rows(const KeyList& keys, const Value& r, const Span& places,
                             const std::vector<Expr>& exprs) const {
  if (loads_.empty()) return;
  const int lanes = kernel_.lanes();
  const std::vector<Expr> needed = schedule(exprs);
  const Value begin = kernel_.coerce(places.begin, {}) / lanes * lanes;
  for (const Term& load : loads_) {
    if (std::ranges::count(needed, load.expr) == 0) continue;
    kernel_.loop(lanes, [&](const Value& i) {
      const Scope row = item_.row(r + i).scope;
      stage_row(keys, row, {begin, places.end}, load.expr, (by_row_ + i * capacity_).as(load.values.element()));
    });
    kernel_.loop(begin, places.end, lanes, [&](const Value& place) {
      transpose_square(kernel_, load.values.as(Scalar::f32) + place * lanes, lanes, by_row_ + place, capacity_);
    });
  }
}

/// Loads whole vectors for as long as the elements are contiguous, wanted and within the tensor, and gathers the rest.
void StagedTerms::stage_row(const KeyList& keys, const Scope& row, const Span& places, Expr load,
                            const Pointer& target) const {
  const int lanes = kernel_.lanes();
  const std::size_t axis = axis_of_keys(load).value();
  const TensorAccess& access = kernel_.access(load->index);
  const Value first_key = keys.k_idx[places.begin];
  const Value count = places.end - places.begin;
  const Value is_unbroken = equal(keys.k_idx[places.end - 1] - first_key + 1, count);
  const Scope first = row.with(Var::k_idx, first_key);
  const Value index = first.index(load->args[axis]);
  const Value is_contiguous = equal(kernel_.size(access.strides[axis]), 1) & is_unbroken & (index >= 0);
  const Value within = clamp(kernel_.size(access.extents[axis]) - index, 0, count);
  const Value loaded = select(is_contiguous, within / lanes * lanes, 0);
  const Pointer elements = first.address(load);
  kernel_.loop(0, loaded, lanes, [&](const Value& i) {
    (elements + i + tile_keys_).prefetch();
    (target + places.begin + i).store(to_language((elements + i).load(lanes), access.dtype, load->type));
  });
  kernel_.loop(places.begin + loaded, places.end, lanes, [&](const Value& place) {
    (target + place).store(row.with(Var::k_idx, (keys.k_idx + place).load(lanes))(load));
  });
}

void StagedTerms::Term::bind(Scope& scope, const Value& first, int lanes) const {
  scope.bind(expr, (values + first).load(lanes).to(scalar_of(expr->type)));
}

Scope StagedTerms::at_key(const Scope& rows, const KeyList& keys, const Value& place) const {
  Scope pair = rows.with(Var::k_idx, keys.k_idx[place]);
  for (const Term& term : by_key_) term.bind(pair, place, 1);
  return pair;
}

Scope StagedTerms::at(const Scope& rows, const KeyList& keys, const Value& r, const Value& place) const {
  const int lanes = kernel_.lanes();
  Scope pair = at_key(rows, keys, place);
  for (const Term& term : by_distance_) {
    const Value first_key = keys.k_idx.load();
    term.bind(pair, (first_key - keys.k_idx[place] + (tile_keys_ - 1)) * item_.tile.heads + r, lanes);
  }
  for (const Term& term : loads_) term.bind(pair, place * lanes, lanes);
  return pair;
}

}  // namespace attnjit::cpu
