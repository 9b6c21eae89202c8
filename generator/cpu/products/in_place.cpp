#include "generator/cpu/products/in_place.h"

#include <algorithm>
#include <bit>

#include "generator/cpu/numerics.h"

namespace attnjit::cpu {
namespace {

/// Decoding bytes leaves no room for a loop's own instructions. Otherwise more unrolling only slows the compile.
int unrolled_words(const StoredRow& row) { return row.layout.element() == Scalar::i8 ? 128 : 32; }

/// Lane `i` of the result is the sum of the lanes of `vectors[i]`. There are as many vectors as lanes.
Value sum_each(std::vector<Value> vectors) {
  const int lanes = vectors[0].lanes();
  // Each round folds one bit of the lane's number, and puts a bit of the vector's in its place.
  for (int bit = 1; bit < lanes; bit *= 2) {
    std::vector<int> staying;
    std::vector<int> moving;
    for (int lane = 0; lane < lanes; ++lane) {
      staying.push_back((lane & bit) == 0 ? lane : lanes + lane);
      moving.push_back(staying.back() ^ bit);
    }
    for (std::size_t i = 0; 2 * i < vectors.size(); ++i) {
      const Value stays = pick_lanes(vectors[2 * i], vectors[2 * i + 1], staying);
      vectors[i] = stays + pick_lanes(vectors[2 * i], vectors[2 * i + 1], moving);
    }
    vectors.resize(vectors.size() / 2);
  }
  return vectors[0];
}

int power_of_two_within(int limit) {
  return static_cast<int>(std::bit_floor(static_cast<unsigned>(std::max(limit, 1))));
}

}  // namespace

/// fp8 is decoded as 16-bit ints, of which a register holds two vectors' worth.
int InPlaceProducts::load_width(const StoredRow& row) const {
  const Format format = row.layout.format();
  return kernel_.lanes() * (format == Format::e4m3 || format == Format::e5m2 ? 2 : 1);
}

/// Nothing beyond `count` is read, and the last vector is filled up with zeros.
std::vector<Value> InPlaceProducts::load_vectors(const Loader& load, const Value& first, int count, int width) const {
  const int lanes = kernel_.lanes();
  std::vector<Value> vectors;
  for (int offset = 0; offset < count;) {
    const int length = count - offset >= width ? width : std::min(count - offset, lanes);
    const Value loaded = load(first + offset, length);
    if (length < lanes) vectors.push_back(padded_with_zeros(loaded, lanes));
    for (int lane = 0; lane + lanes <= length; lane += lanes) vectors.push_back(slice(loaded, lane, lanes));
    offset += length;
  }
  return vectors;
}

void InPlaceProducts::add_dot_products(Sums& sums, const BlockRows& a, const std::vector<StoredRow>& b,
                                       const Value& first, int words) const {
  const int width = load_width(b[0]);
  const std::size_t rows = a.offsets.size();
  for (int offset = 0; offset < words; offset += width) {
    const int count = std::min(words - offset, width);
    // Each is loaded at its first use, and the longer side is the outer loop. So only the shorter stays in registers.
    std::vector<std::vector<Value>> of_a(rows);
    std::vector<std::vector<Value>> of_b(b.size());
    for (std::size_t n = 0; n < sums.size(); ++n) {
      const bool by_b = rows < b.size();
      const std::size_t i = by_b ? n % rows : n / b.size();
      const std::size_t j = by_b ? n / rows : n % b.size();
      const auto load_b = [&](const Value& word, int lanes) { return products_.load(b[j], word, lanes); };
      const auto load_a = [&](const Value& word, int lanes) { return (a[i] + word).load(lanes); };
      if (of_b[j].empty()) of_b[j] = load_vectors(load_b, first + offset, count, width);
      if (of_a[i].empty()) of_a[i] = load_vectors(load_a, first + offset, count, kernel_.lanes());
      Variable& sum = sums[i * b.size() + j];
      for (std::size_t k = 0; k < of_a[i].size(); ++k)
        sum = products_.multiply_add(kernel_, of_a[i][k], of_b[j][k], sum);
    }
  }
}

void InPlaceProducts::multiply_abt(const BlockRows& a, const std::vector<StoredRun>& parts, const BlockRows& c) const {
  const int lanes = kernel_.lanes();
  const auto rows = static_cast<int>(a.offsets.size());
  const int columns = std::min(power_of_two_within(most_sums() / rows), run_);
  kernel_.loop(0, run_, columns, [&](const Value& column) {
    Sums sums;
    for (int i = 0; i < rows * columns; ++i) sums.push_back(kernel_.variable(kernel_.splat(0)));
    BlockRows part_of_a = a;
    for (const StoredRun& part : parts) {
      std::vector<StoredRow> b;
      for (int j = 0; j < columns; ++j) {
        b.push_back(part.row(column + j));
        if (part.prefetch) part.prefetch(column + j);
      }
      const int words = products_.words(part.dim);
      kernel_.for_pieces(words, unrolled_words(b[0]),
                         [&](const Value& first, int count) { add_dot_products(sums, part_of_a, b, first, count); });
      part_of_a.first = part_of_a.first + words;
      if (!b[0].has_row_scale()) continue;
      // Only the first part may have a scale.
      for (std::size_t i = 0; i < sums.size(); ++i) sums[i] = sums[i] * b[i % b.size()].row_scale();
    }
    std::vector<Value> vectors(sums.begin(), sums.end());
    vectors.resize(static_cast<std::size_t>(round_up(std::ssize(vectors), lanes)), kernel_.splat(0));
    Value totals;
    for (int i = 0; i < rows; ++i) {
      const int first = i * columns;
      if (first % lanes == 0) totals = sum_each({vectors.begin() + first, vectors.begin() + first + lanes});
      (c[static_cast<std::size_t>(i)] + column).store(slice(totals, first % lanes, columns));
    }
  });
}

void InPlaceProducts::scale_columns(const BlockRows& a, const Value& factors, const BlockRows& scaled) const {
  for (std::size_t i = 0; i < a.offsets.size(); ++i) scaled[i].store(a[i].load(run_) * factors);
}

void InPlaceProducts::add_ab_block(const BlockRows& a, const std::vector<StoredRow>& b, const BlockRows& c,
                                   const Value& first, int count) const {
  const int lanes = kernel_.lanes();
  std::vector<Pointer> targets;
  for (std::size_t i = 0; i < c.offsets.size(); ++i) {
    for (int offset = 0; offset < count; offset += lanes) targets.push_back(c[i] + first + offset);
  }
  std::vector<Value> sums;
  for (const Pointer& target : targets) sums.push_back(target.load(lanes));
  for (int term = 0; const StoredRow& row : b) {
    const auto load = [&](const Value& d, int width) { return row.load_without_block_scale(d, width); };
    const std::vector<Value> vectors = load_vectors(load, first, count, load_width(row));
    auto sum = sums.begin();
    for (std::size_t i = 0; i < a.offsets.size(); ++i) {
      const Value factor = a[i][term].broadcast(lanes);
      for (const Value& vector : vectors) {
        *sum = fma(factor, vector, *sum);
        ++sum;
      }
    }
    ++term;
  }
  for (std::size_t i = 0; i < sums.size(); ++i) targets[i].store(sums[i]);
}

// The scales of B's rows and blocks multiply A, which has fewer elements.
void InPlaceProducts::add_ab(const BlockRows& a, const StoredRun& b, const BlockRows& c) const {
  std::vector<StoredRow> rows;
  for (int term = 0; term < run_; ++term) rows.push_back(b.row(term));
  const auto of_rows = [&](const auto& value_of) {
    std::vector<Value> values;
    for (const StoredRow& row : rows) values.push_back(value_of(row));
    return vector_of(values);
  };
  if (rows[0].has_row_scale()) scale_columns(a, of_rows(std::mem_fn(&StoredRow::row_scale)), a);

  const bool has_blocks = is_block_format(rows[0].layout.format());
  constexpr int most_vectors = 8;
  const int block_vectors =
      power_of_two_within(std::min(most_sums() / static_cast<int>(a.offsets.size()), most_vectors));
  const int width = block_vectors * kernel_.lanes();
  const int piece = has_blocks ? quant_block : width;
  const auto pieces = static_cast<int>(attnjit::ceil_div(b.dim, piece));
  BlockRows factors = a;
  if (has_blocks) {
    factors.first = kernel_.floats(std::ssize(a.offsets), run_);
    for (int i = 0; int& offset : factors.offsets) offset = i++ * run_;
  }
  kernel_.for_pieces(b.dim, piece, [&](const Value& first, int count) {
    const auto share = static_cast<int>(attnjit::ceil_div(run_, pieces));
    for (int i = 0; b.prefetch && i < share; ++i) b.prefetch((first / piece * share + i) % run_);
    if (has_blocks) {
      const Value bits =
          of_rows([&](const StoredRow& row) { return row.layout.block_scale_bits(row.elements, first); });
      scale_columns(a, dequantise(Format::f16, bits), factors);
    }
    for (int offset = 0; offset < count; offset += width)
      add_ab_block(factors, rows, c, first + offset, std::min(count - offset, width));
  });
}

}  // namespace attnjit::cpu
