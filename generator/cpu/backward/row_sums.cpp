#include "generator/cpu/backward/row_sums.h"

namespace attnjit::cpu {

RowSums::RowSums(Kernel& kernel, Program& program, const BackwardBlocking& blocking, const Wavefront& wavefront,
                 const Wavefront::Visit& visit, int columns)
    : kernel_(kernel),
      item_(visit.item),
      panels_(kernel, blocking.products, blocking.by_rows),
      columns_(kernel.whole_vectors(columns)) {
  const Problem& problem = kernel.problem();
  const RowTile tile = blocking.tile;
  const int panel_rows = blocking.by_rows.rows;
  const int tile_panels = blocking.padded_rows / panel_rows;
  // A sequence's panels start where its tokens would have theirs. Rounding at its two ends costs at most one each.
  const Size panels = all_query_tokens(problem) * tile_panels / tile.tokens + 2 * (Size(Symbol::batch) + 1);
  const std::int64_t panel_floats = std::int64_t{panel_rows} * columns_;
  const Size offset =
      program.reserve(panels * (problem.geometry.heads / tile.heads) * panel_floats * bytes_of(Scalar::f32));

  const Value first_token = problem.modes().q_layout == Layout::dense ? item_.b * kernel.size(Symbol::q_tokens)
                                                                      : item_.scope.index(kernel.hooks().span_begin);
  const Value of_sequence = first_token * tile_panels / tile.tokens;
  const Value of_heads = item_.first_head / tile.heads * kernel.size(panels);
  const Value with_rounding = of_heads + of_sequence + item_.b * 2;
  const Value first = (with_rounding + visit.number * tile_panels) * panel_floats;
  const Pointer kept = kernel.workspace(offset, Scalar::f32) + first;
  const Pointer passing = kernel.floats(blocking.padded_rows, columns_);
  sums_ = {select(wavefront.has_whole_sequences(kernel), passing.address(), kept.address()), Scalar::f32};
  kernel.when(visit.is_first, [&] { kernel.clear(sums_, ceil_div(item_.rows, panel_rows) * panel_floats); });
}

void RowSums::for_rows(const std::function<void(const Row&, const Pointer&)>& visit) const {
  const int lanes = kernel_.lanes();
  const Pointer rows = kernel_.floats(lanes, columns_);
  kernel_.loop(0, item_.rows, lanes, [&](const Value& r) {
    panels_.out_of_lanes(sums_, columns_, r, rows, columns_);
    kernel_.loop(min(item_.rows - r, lanes), [&](const Value& i) {
      const Row row = item_.row(r + i);
      visit(row, rows + i * columns_);
    });
  });
}

}  // namespace attnjit::cpu
