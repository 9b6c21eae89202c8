#include "generator/cpu/products/panel.h"

namespace attnjit::cpu {

void transpose_square(Kernel& kernel, const Pointer& target, int target_pitch, const Pointer& source,
                      int source_pitch) {
  std::vector<Value> square;
  for (int i = 0; i < kernel.lanes(); ++i) square.push_back((source + i * source_pitch).load(kernel.lanes()));
  int row = 0;
  for (const Value& vector : transpose(square)) (target + row++ * target_pitch).store(vector);
}

PackedTile PanelProducts::reserve(bool transposed, int rows, int columns) const {
  // An odd number of cache lines, so that a column spreads over all sets of the cache.
  constexpr int words_per_line = cache_line / 4;
  const int pitch = static_cast<int>((attnjit::ceil_div(columns, words_per_line) + 1) | 1) * words_per_line;
  return {kernel_.floats(rows, pitch), columns, pitch, transposed};
}

PackedTile PanelProducts::reserve_b(int rows, int dim, const PackedTile* same_rows) const {
  const auto columns = static_cast<int>(round_up(dim, block_.columns));
  if (same_rows == nullptr || products_.terms_per_word() > 1) return reserve(false, rows, columns);
  return {.words = same_rows->words, .columns = columns, .pitch = same_rows->pitch, .is_view = true};
}

void PanelProducts::narrow_to(const Value& rows, const std::function<void(const PanelProducts&)>& body) const {
  if (block_.vectors == 1) return body(*this);
  PanelProducts narrower = *this;
  narrower.block_ = RegisterBlock(kernel_.context().target, block_.vectors - 1);
  kernel_.when(rows > narrower.block_.rows, [&] { body(*this); }, [&] { narrower.narrow_to(rows, body); });
}

void PanelProducts::for_blocks(const Span& columns, const Prefetches& prefetches,
                               const std::function<void(const Value&)>& body) const {
  std::vector<Value> shares;
  std::vector<Variable> next;
  for (const auto& [numbers, issue] : prefetches) {
    shares.push_back(ceil_div(max(numbers.end - numbers.begin, 0) * block_.columns, columns.end - columns.begin));
    next.push_back(kernel_.variable(numbers.begin));
  }
  kernel_.loop(columns.begin, columns.end, block_.columns, [&](const Value& column) {
    for (std::size_t i = 0; i < prefetches.size(); ++i) {
      const Value stop = min(next[i] + shares[i], prefetches[i].numbers.end);
      kernel_.loop(next[i], stop, 1, prefetches[i].issue);
      next[i] = stop;
    }
    body(column);
  });
}

/// Of one column of A, and one word of B for each column of the block.
void PanelProducts::add_outer_product(Sums& sums, const Pointer& a, const Pointer& b, int b_pitch) const {
  const int lanes = kernel_.lanes();
  std::vector<Value> vectors;
  for (int vector = 0; vector < block_.vectors; ++vector) vectors.push_back((a + vector * lanes).load(lanes));
  auto sum = sums.begin();
  for (int column = 0; column < block_.columns; ++column) {
    const Value word = b[column * b_pitch].broadcast(lanes);
    for (const Value& vector : vectors) {
      *sum = products_.multiply_add(kernel_, word, vector, *sum);
      ++sum;
    }
  }
}

Pointer PanelProducts::vector_of(const Pointer& block, int sum) const {
  return block + (sum / block_.vectors * panel_rows_ + sum % block_.vectors * kernel_.lanes());
}

void PanelProducts::store(const Sums& sums, const Pointer& c) const {
  for (int i = 0; const Variable& sum : sums) vector_of(c, i++).store(sum);
}

PanelProducts::Sums PanelProducts::zeros() const {
  Sums sums;
  for (int i = 0; i < block_.columns * block_.vectors; ++i) sums.push_back(kernel_.variable(kernel_.splat(0)));
  return sums;
}

void PanelProducts::multiply_abt(const Pointer& a, const PackedTile& b, const Pointer& c, const Span& columns,
                                 const Value& words, const Prefetches& prefetches) const {
  const int unroll = largest_divisor(b.columns, 2);
  for_blocks(columns, prefetches, [&](const Value& column) {
    const Pointer b_row = b.words + column * b.pitch;
    Sums sums = zeros();
    kernel_.loop(0, words, unroll, [&](const Value& d) {
      const Pointer a_column = a + d * panel_rows_;
      for (int i = 0; i < unroll; ++i) add_outer_product(sums, a_column + i * panel_rows_, b_row + d + i, b.pitch);
    });
    store(sums, c + column * panel_rows_);
  });
}

void PanelProducts::sum_ab(Sums& sums, const Pointer& a, const PackedTile& b, const Value& column,
                           const Span& terms) const {
  constexpr int unrolled_words = 4;  // The loop's own instructions count when another thread shares the core.
  const int per_word = products_.terms_per_word();
  const auto add_terms = [&](const Value& begin, const Value& end, int unroll) {
    kernel_.loop(begin, end, unroll * per_word, [&](const Value& term) {
      const Pointer a_column = a + term * panel_rows_;
      const Pointer words = b.words + column + term * (b.pitch / per_word);
      for (int i = 0; i < unroll; ++i)
        add_outer_product(sums, a_column + i * per_word * panel_rows_, words + i * b.pitch, 1);
    });
  };
  const Value rest = terms.end - (terms.end - terms.begin) % (unrolled_words * per_word);
  add_terms(terms.begin, rest, unrolled_words);
  add_terms(rest, terms.end, 1);
}

void PanelProducts::multiply_ab(const Pointer& a, const PackedTile& b, const Pointer& c, const Pointer& rescale,
                                const Span& terms, const Prefetches& prefetches) const {
  const int lanes = kernel_.lanes();
  for_blocks({kernel_.constant(0, Scalar::i64), b.columns}, prefetches, [&](const Value& column) {
    const Pointer block = c + column * panel_rows_;
    Sums sums;
    for (int i = 0; i < block_.columns * block_.vectors; ++i) {
      const Value factor = (rescale + i % block_.vectors * lanes).load(lanes);
      sums.push_back(kernel_.variable(vector_of(block, i).load(lanes) * factor));
    }
    sum_ab(sums, a, b, column, terms);
    store(sums, block);
  });
}

void PanelProducts::add_ab(const Pointer& a, const PackedTile& b, const Pointer& c, const Span& terms,
                           const Prefetches& prefetches) const {
  const int lanes = kernel_.lanes();
  for_blocks({kernel_.constant(0, Scalar::i64), b.columns}, prefetches, [&](const Value& column) {
    Sums sums = zeros();
    sum_ab(sums, a, b, column, terms);
    const Pointer block = c + column * panel_rows_;
    for (int i = 0; const Variable& sum : sums)
      vector_of(block, i++).update(lanes, [&](const Value& earlier) { return earlier + sum; });
  });
}

Pointer PanelProducts::column_of(const Pointer& panels, int columns, const Value& r, const Value& column) const {
  const Value lane = r % panel_rows_;
  const Pointer first = panels + (r - lane) * columns + lane;
  return first + column * panel_rows_;
}

void PanelProducts::into_lanes(const Pointer& panels, int columns, const Value& r, const Pointer& rows,
                               int pitch) const {
  kernel_.loop(0, columns, kernel_.lanes(), [&](const Value& d) {
    transpose_square(kernel_, column_of(panels, columns, r, d), panel_rows_, rows + d, pitch);
  });
}

void PanelProducts::out_of_lanes(const Pointer& panels, int columns, const Value& r, const Pointer& rows,
                                 int pitch) const {
  kernel_.loop(0, pitch, kernel_.lanes(), [&](const Value& d) {
    transpose_square(kernel_, rows + d, pitch, column_of(panels, columns, r, d), panel_rows_);
  });
}

}  // namespace attnjit::cpu
