#include <algorithm>
#include <cmath>

#include "generator/language/scales.h"
#include "support/arithmetic.h"
#include "support/elements.h"
#include "tuner/reference/kinds.h"
#include "tuner/reference/row_weights.h"

namespace attnjit::reference {
namespace {

void round_to_e4m3(Vector& row) {
  const double largest_e4m3 = largest_value(Format::e4m3);
  double largest = 0;
  for (const double value : row) largest = std::max(largest, std::abs(value));
  if (largest == 0 || std::isinf(largest)) return;
  for (double& value : row) {
    std::byte stored{};
    write_element(DType::e4m3, &stored, value / largest * largest_e4m3);
    value = read_element(DType::e4m3, &stored) / largest_e4m3 * largest;
  }
}

class Attention final : public Reference {
 public:
  Attention(const HostBinding& host, bool is_e4m3)
      : is_e4m3_(is_e4m3),
        problem_(&host.problem()),
        weigher_(host),
        out_scale_(problem_->definition->formulas.out_scale, host) {}

  Dims rows() const override { return weigher_.scorer.query_rows(); }
  double products_per_row() const override { return weigher_.keys_per_row(); }

  std::vector<Expectation> compute(std::int64_t outer, std::int64_t token, std::int64_t head) override {
    const auto position = [&](const char* output) {
      return position_in(problem_->operand(output), outer, token, head);
    };
    Expectation out{"out", position("out"), Vector(static_cast<std::size_t>(problem_->geometry.value_dim))};
    RowWeights row{.keys = {}, .weights = {}, .lse = -infinity, .largest_score = -infinity};
    if (auto query = weigher_.scorer.query(outer, token, head)) {
      if (is_e4m3_) round_to_e4m3(query->vector);
      row = weigher_.weigh(*query, outer, token);
      attend(*query, row, out);
    }
    if (problem_->modes().normalize != Normalize::softmax) return {out};
    const double leeway = row.is_ambiguous ? infinity : 0;
    const Expectation lse{"lse", position("lse"), {row.lse}, leeway};
    if (const int index = problem_->index_of("max_scores"); index < 0 || !problem_->operand(index).on_request)
      return {out, lse};
    return {out, lse, {"max_scores", position("max_scores"), {row.largest_score}, leeway}};
  }

 private:
  void attend(const Scorer::Query& query, RowWeights& row, Expectation& out) {
    if (row.nan_key) std::ranges::fill(out.values, std::nan(""));
    if (row.is_ambiguous) out.magnitude = infinity;
    if (row.nan_key || row.keys.empty()) return;
    if (is_e4m3_) round_to_e4m3(row.weights);

    Vector scales(out.values.size(), weigher_.dropout.scale(query.variables));
    out_scale_.multiply(scales, query.variables);
    double squares = 0;
    for (std::size_t i = 0; i < row.keys.size(); ++i) {
      if (!weigher_.dropout.keeps(row.keys[i].variables)) continue;
      const Vector value = weigher_.scorer.stored(problem_->modes().value_is_key ? "k" : "v", row.keys[i]);
      for (std::size_t d = 0; d < scales.size(); ++d) {
        const double term = scales[d] * row.weights[i] * value[d];
        out.values[d] += term;
        squares += term * term;
      }
    }
    if (!row.is_ambiguous) out.magnitude = std::isfinite(squares) ? std::sqrt(squares) : 0;
  }

  bool is_e4m3_;
  const Problem* problem_;
  Weigher weigher_;
  ElementScale out_scale_;
};

}  // namespace

std::unique_ptr<Reference> attention(const HostBinding& host) { return std::make_unique<Attention>(host, false); }

std::unique_ptr<Reference> attention_in_e4m3(const HostBinding& host) {
  return std::make_unique<Attention>(host, true);
}

}  // namespace attnjit::reference
