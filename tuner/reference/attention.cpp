#include <algorithm>
#include <cmath>

#include "generator/analysis/mask_analysis.h"
#include "generator/language/scales.h"
#include "support/arithmetic.h"
#include "support/elements.h"
#include "tuner/reference/dropout.h"
#include "tuner/reference/kinds.h"
#include "tuner/reference/scorer.h"

namespace attnjit::reference {
namespace {

/// Turns scores into weights, and returns the log of the denominator.
double softmax(Vector& scores, double sink) {
  double largest = sink;
  for (const double score : scores) largest = std::max(largest, score);
  if (largest == -infinity) return largest;
  double sum = std::exp(sink - largest);
  for (double& score : scores) sum += score = std::exp(score - largest);
  for (double& score : scores) score /= sum;
  return largest + std::log(sum);
}

/// The nearest point of the simplex: what each score has above a threshold.
void sparsemax(Vector& scores) {
  if (std::ranges::any_of(scores, [](double score) { return std::isnan(score); })) return;
  Vector sorted = scores;
  std::ranges::sort(sorted, std::greater());
  double sum = 0;
  double threshold = -infinity;
  for (std::size_t kept = 0; kept < sorted.size() && sorted[kept] > threshold; ++kept) {
    sum += sorted[kept];
    threshold = (sum - 1) / static_cast<double>(kept + 1);
  }
  for (double& score : scores) score = std::max(score - threshold, 0.0);
}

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
        host_(&host),
        problem_(&host.problem()),
        scorer_(host),
        dropout_(host),
        out_scale_(problem_->definition->formulas.out_scale, host) {
    if (const Expr sink = problem_->definition->formulas.sink) sink_.emplace(sink, host);
  }

  Dims rows() const override { return scorer_.query_rows(); }

  double products_per_row() const override {
    const std::int64_t keys = host_->binding().sizes().kv_len;
    const std::int64_t listed = host_->binding().symbols[Symbol::list] * problem_->geometry.block;
    return static_cast<double>(problem_->modes().sparse ? std::min(keys, listed) : keys);
  }

  std::vector<Expectation> compute(std::int64_t outer, std::int64_t token, std::int64_t head) override {
    Expectation out{"out", position_in(problem_->operand("out"), outer, token, head),
                    Vector(static_cast<std::size_t>(problem_->geometry.value_dim))};
    double lse = -infinity;
    if (auto query = scorer_.query(outer, token, head)) {
      if (is_e4m3_) round_to_e4m3(query->vector);
      lse = attend(*query, keys_to_visit(*query, outer, token), out);
    }
    if (problem_->modes().normalize != Normalize::softmax) return {out};
    const double leeway = std::isinf(out.magnitude) ? infinity : 0;
    return {out, {"lse", position_in(problem_->operand("lse"), outer, token, head), {lse}, leeway}};
  }

 private:
  std::vector<std::int64_t> keys_to_visit(const Scorer::Query& query, std::int64_t outer, std::int64_t token) const {
    std::vector<std::int64_t> keys;
    const auto add = [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t k_idx = std::max(begin, query.first_key); k_idx < std::min(end, query.kv_len); ++k_idx)
        keys.push_back(k_idx);
    };
    if (!problem_->modes().sparse) {
      add(0, query.kv_len);
      return keys;
    }
    Dims position =
        position_in(problem_->operand("indices"), outer, token, static_cast<std::int64_t>(query.variables[Var::kv_h]));
    for (std::int64_t entry = 0; entry < host_->binding().symbols[Symbol::list]; ++entry) {
      position[position.size() - 1] = entry;
      const std::int64_t block = host_->index("indices", position);
      add(block * problem_->geometry.block, (block + 1) * problem_->geometry.block);
    }
    return keys;
  }

  /// Returns `lse`.
  double attend(const Scorer::Query& query, const std::vector<std::int64_t>& listed, Expectation& out) {
    const Normalize normalize = problem_->modes().normalize;
    std::vector<Scorer::Key> keys;
    Vector weights;
    bool has_nan = false;
    bool is_ambiguous = false;  // A key whose score is very low may count as hidden or not.
    for (const std::int64_t k_idx : listed) {
      const auto key = scorer_.visible_key(query, k_idx);
      if (!key) continue;
      const double score = scorer_.score(query, *key);
      if (normalize == Normalize::none ? !dropout_.keeps(key->variables) : score == -infinity) continue;
      keys.push_back(*key);
      weights.push_back(score);
      if (score < infinity) continue;
      const bool is_certain =
          normalize == Normalize::none ? std::isnan(score) : !(scorer_.score_of(0, query, *key) < hiding_score);
      (is_certain ? has_nan : is_ambiguous) = true;
    }
    if (has_nan) {
      std::ranges::fill(out.values, std::nan(""));
      return std::nan("");
    }
    if (normalize != Normalize::none && !weights.empty() && std::ranges::max(weights) < hiding_score)
      is_ambiguous = true;
    if (is_ambiguous) out.magnitude = infinity;
    const double lse =
        normalize == Normalize::softmax ? softmax(weights, sink_ ? (*sink_)(query.variables) : -infinity) : 0;
    if (normalize == Normalize::sparsemax) sparsemax(weights);
    if (keys.empty()) return lse;
    if (is_e4m3_) round_to_e4m3(weights);

    Vector scales(out.values.size(), dropout_.scale(query.variables));
    out_scale_.multiply(scales, query.variables);
    double squares = 0;
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (!dropout_.keeps(keys[i].variables)) continue;
      const Vector value = scorer_.stored(problem_->modes().value_is_key ? "k" : "v", keys[i]);
      for (std::size_t d = 0; d < scales.size(); ++d) {
        const double term = scales[d] * weights[i] * value[d];
        out.values[d] += term;
        squares += term * term;
      }
    }
    if (!is_ambiguous) out.magnitude = std::isfinite(squares) ? std::sqrt(squares) : 0;
    return lse;
  }

  bool is_e4m3_;
  const HostBinding* host_;
  const Problem* problem_;
  Scorer scorer_;
  Dropout dropout_;
  ElementScale out_scale_;
  std::optional<Evaluator> sink_;
};

}  // namespace

std::unique_ptr<Reference> attention(const HostBinding& host) { return std::make_unique<Attention>(host, false); }

std::unique_ptr<Reference> attention_in_e4m3(const HostBinding& host) {
  return std::make_unique<Attention>(host, true);
}

}  // namespace attnjit::reference
