#include "generator/kernel/rowwise.h"

namespace attnjit {

std::string rowwise_objection(const Problem& problem) {
  return problem.has_queries() ? "it is for kind = append, compressor and merge" : "";
}

Size count_rows(const Problem& problem) {
  const Kind kind = problem.modes().kind;
  if (kind == Kind::append) return Symbol::q_tokens;
  if (kind == Kind::compressor) return Size(Symbol::batch) * (Size(Symbol::q_tokens) / problem.geometry.block);
  Size rows = 1;
  for (int axis = 1; axis < problem.merge_rank - 1; ++axis) rows = rows * Size::extent(problem.index_of("outs"), axis);
  return rows;
}

double elements_in_row(const Problem& problem) {
  const Geometry& geometry = problem.geometry;
  const Modes& modes = problem.modes();
  const double dim = geometry.head_dim;
  if (modes.kind == Kind::append)
    return geometry.kv_heads * (dim + geometry.pe_dim + (problem.has("v") ? geometry.value_dim : 0));
  constexpr int usual_parts = 2;
  return modes.kind == Kind::compressor ? dim * geometry.block * (modes.overlap ? 4 : 2) : dim * usual_parts;
}

}  // namespace attnjit
