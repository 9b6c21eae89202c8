#include "generator/cpu/backward/query_tile.h"

#include "generator/cpu/attention/queries.h"

namespace attnjit::cpu {

RowOperand::RowOperand(Kernel& kernel, const BackwardBlocking& blocking, int dim, bool with_rows, bool with_elements)
    : kernel_(kernel),
      blocking_(blocking),
      with_rows_(with_rows),
      words_(kernel.whole_vectors(blocking.products.words(dim))),
      panels_(with_elements ? count_panels(dim, blocking.by_elements.rows) : 0),
      panel_words_(blocking.products.words(blocking.padded_rows) * blocking.by_elements.rows),
      pitch_(std::max(words_, kernel.whole_vectors(blocking.products.words(panels_ * blocking.by_elements.rows)))),
      staged_(kernel.floats(kernel.lanes(), pitch_)),
      by_rows_(kernel.floats(with_rows ? blocking.padded_rows : 0, words_)),
      by_elements_(kernel.floats(panels_, panel_words_)) {}

Pointer RowOperand::begin_row(const Value& r) const {
  Pointer row = staged_ + r % kernel_.lanes() * pitch_;
  kernel_.clear(row, pitch_);
  return row;
}

void RowOperand::transpose(const Value& r) const {
  const Products& products = blocking_.products;
  if (with_rows_) PanelProducts(kernel_, products, blocking_.by_rows).into_lanes(by_rows_, words_, r, staged_, pitch_);
  const int lanes = kernel_.lanes();
  const int width = blocking_.by_elements.rows;
  const int per_word = products.terms_per_word();
  kernel_.loop(panels_, [&](const Value& panel) {
    const Pointer target = elements(panel) + r / per_word * width;
    for (int word = 0; word < lanes / per_word; ++word) {
      for (int d = 0; d < width; d += lanes) {
        const Value down = products.load_down(staged_ + word * per_word * pitch_, pitch_, panel * width + d, lanes);
        (target + (word * width + d)).store(down);
      }
    }
  });
}

QueryTile::QueryTile(Kernel& kernel, const WorkItem& item, const BackwardBlocking& blocking, const Needs& needs)
    : queries(kernel, blocking, dot_length(kernel.problem().geometry), needs.any_pairs(), needs.grad_k),
      grad_out(kernel, blocking, kernel.problem().geometry.value_dim, needs.grad_weights, needs.grad_v),
      lse(kernel.floats(blocking.padded_rows, 1)),
      offsets(kernel.floats(blocking.padded_rows, 1)),
      deltas(kernel.floats(blocking.padded_rows, 1)),
      kernel_(kernel),
      item_(item),
      products_(blocking.products),
      panel_rows_(blocking.by_rows.rows) {}

void QueryTile::load() const {
  kernel_.loop(0, padded_rows(), kernel_.lanes(), [&](const Value& first) {
    kernel_.loop(first, first + kernel_.lanes(), 1, [&](const Value& r) { load_row(r); });
    queries.transpose(first);
    grad_out.transpose(first);
  });
}

StoredRow QueryTile::stored(const Row& row, std::string_view name, Expr scale) const {
  const Operand& operand = kernel_.problem().operand(name);
  const RowLayout layout(kernel_, name, float_format(operand.dtype));
  const int dim = operand.has_rows() ? static_cast<int>(operand.axes.back().extent) : 1;
  return {layout, layout.row(item_.b, row.token, row.head), dim, row.scope, scale};
}

StoredRow QueryTile::stored(const Row& row, std::string_view name) const {
  return stored(row, name, kernel_.hooks().graph->real(1));
}

std::vector<StoredRow> QueryTile::query_parts(const Row& row) const {
  std::vector parts = {stored(row, "q")};
  if (kernel_.problem().has("q_pe")) parts.push_back(stored(row, "q_pe"));
  return parts;
}

void QueryTile::load_row(const Value& r) const {
  constexpr int rows_ahead = 8;
  const Row later = item_.row(r + rows_ahead);
  for (const char* name : {"q", "grad_out", "out"}) {
    const StoredRow ahead = stored(later, name);
    ahead.layout.prefetch(ahead.elements, ahead.dim);
  }
  const Pointer query = queries.begin_row(r);
  const Pointer gradient = grad_out.begin_row(r);
  (lse + r).store(-infinity);
  (offsets + r).store(infinity);
  (deltas + r).store(0);
  const Row row = item_.row(r);
  kernel_.when(row.active, [&] {
    const Value row_lse =
        kernel_.problem().has("lse") ? stored(row, "lse").elements.load() : kernel_.constant(0, Scalar::f32);
    // Such low scores may hide their keys, and an f32 `lse` beside them has lost the sum of the weights.
    kernel_.when(~(row_lse < hiding_score), [&] { read_row(r, row, row_lse, query, gradient); });
  });
}

void QueryTile::read_row(const Value& r, const Row& row, const Value& row_lse, const Pointer& query,
                         const Pointer& gradient) const {
  const StoredRow given = stored(row, "grad_out");
  const StoredRow scaled = stored(row, "grad_out", kernel_.hooks().out_scale);
  const std::vector<StoredRow> parts = query_parts(row);
  if (kernel_.problem().has("lse")) {
    const StoredRow out = stored(row, "out");
    // A row that sees only its sink has an `out` of zeros, and may have any `grad_out`.
    const Value delta = kernel_.sum(out.dim, [&](const Value& d, int lanes) {
      const Value x = out.load(d, lanes);
      return select(equal(x, 0), 0, x * given.load(d, lanes));
    });
    (deltas + r).store(kernel_.problem().has("grad_lse") ? delta - stored(row, "grad_lse").elements.load() : delta);
  }
  const auto zero_or_nan = [&](const StoredRow& x) {
    const Value sum = kernel_.sum(x.dim, [&](const Value& d, int lanes) { return x.load(d, lanes) * 0; });
    return x.has_row_scale() ? sum * x.row_scale() : sum;
  };
  Value poison = zero_or_nan(scaled);
  for (const StoredRow& part : parts) poison = poison + zero_or_nan(part);
  (lse + r).store(row_lse);
  (offsets + r).store(row_lse + poison);
  kernel_.when(equal(poison, 0), [&] {
    Pointer target = query;
    for (const StoredRow& part : parts) target = products_.pack_row(kernel_, part, target);
    products_.pack_row(kernel_, scaled, gradient);
  });
}

}  // namespace attnjit::cpu
