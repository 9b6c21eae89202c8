#include "generator/cpu/queries.h"

#include "generator/cpu/rows.h"

namespace attnjit::cpu {
namespace {

void normalise(Kernel& kernel, const Scope& scope, const Pointer& query) {
  const Hooks& hooks = kernel.hooks();
  const int dim = kernel.problem().geometry.head_dim;
  Variable squares = kernel.variable(0.0);
  kernel.loop(dim, [&](const Value& d) {
    const Value x = query[d];
    squares = fma(x, x, squares);
  });
  const Value mean = squares / dim;
  const Value factor = 1 / elementwise("math.sqrt", {mean + scope(hooks.norm_eps)});
  kernel.for_vectors(dim, [&](const Value& d, int lanes) {
    const Value weight = scope.with_elements(hooks.q_norm, d, lanes)(hooks.q_norm);
    (query + d).store((query + d).load(lanes) * factor * weight);
  });
}

void turn(Kernel& kernel, const Scope& scope, const Pointer& query) {
  const int pairs = kernel.problem().geometry.rope_dim / 2;
  const bool halves = kernel.problem().modes().rope == Rope::half;
  const Value position = scope(kernel.hooks().rope_pos);
  kernel.loop(pairs, [&](const Value& pair) {
    const Value angle = position * scope.with(Var::d, pair)(kernel.hooks().rope_freq);
    const Value cosine = elementwise("math.cos", {angle});
    const Value sine = elementwise("math.sin", {angle});
    const Pointer first = query + (halves ? pair : pair * 2);
    const Pointer second = first + (halves ? pairs : 1);
    const Value x = first.load();
    const Value y = second.load();
    first.store(x * cosine - y * sine);
    second.store(x * sine + y * cosine);
  });
}

}  // namespace

void prepare_query(Kernel& kernel, const WorkItem& item, const Row& row, const Pointer& prepared) {
  const Problem& problem = kernel.problem();
  const Geometry& geometry = problem.geometry;
  const bool transformed = kernel.hooks().q_norm || problem.modes().rope != Rope::none;
  const Value scale = row.scope(kernel.hooks().scale);
  const auto copy = [&](std::string_view name, int dim, const Pointer& target) {
    const RowLayout layout(kernel, name, problem.dtype);
    const Pointer source = layout.row(item.b, row.token, row.head);
    layout.prefetch(layout.row(item.b, row.token + prefetched_tokens, row.head), dim);
    kernel.for_vectors(dim, [&](const Value& d, int lanes) {
      const Value values = layout.load(source, d, lanes);
      (target + d).store(transformed ? values : values * scale);
    });
  };
  copy("q", geometry.head_dim, prepared);
  if (geometry.pe_dim > 0) copy("q_pe", geometry.pe_dim, prepared + geometry.head_dim);
  if (!transformed) return;
  if (kernel.hooks().q_norm) normalise(kernel, row.scope, prepared);
  if (problem.modes().rope != Rope::none) turn(kernel, row.scope, prepared);
  kernel.for_vectors(dot_length(geometry),
                     [&](const Value& d, int lanes) { (prepared + d).store((prepared + d).load(lanes) * scale); });
}

}  // namespace attnjit::cpu
