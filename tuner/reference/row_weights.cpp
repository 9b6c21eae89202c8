#include "tuner/reference/row_weights.h"

#include <algorithm>
#include <cmath>

#include "generator/analysis/mask_analysis.h"
#include "support/arithmetic.h"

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

}  // namespace

Weigher::Weigher(const HostBinding& host) : scorer(host), dropout(host), host_(&host), problem_(&host.problem()) {
  if (const Expr sink = problem_->definition->formulas.sink) sink_.emplace(sink, host);
}

double Weigher::keys_per_row() const {
  const std::int64_t keys = host_->binding().sizes().kv_len;
  const std::int64_t listed = host_->binding().symbols[Symbol::list] * problem_->geometry.block;
  return static_cast<double>(problem_->modes().sparse ? std::min(keys, listed) : keys);
}

std::vector<std::int64_t> Weigher::keys_to_visit(const Scorer::Query& query, std::int64_t outer,
                                                 std::int64_t token) const {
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

RowWeights Weigher::weigh(const Scorer::Query& query, std::int64_t outer, std::int64_t token) {
  const Normalize normalize = problem_->modes().normalize;
  RowWeights row;
  for (const std::int64_t k_idx : keys_to_visit(query, outer, token)) {
    const auto key = scorer.visible_key(query, k_idx);
    if (!key) continue;
    const double score = scorer.score(query, *key);
    if (normalize == Normalize::none ? !dropout.keeps(key->variables) : score == -infinity) continue;
    row.keys.push_back(*key);
    row.weights.push_back(score);
    if (score < infinity) continue;
    const bool is_certain =
        normalize == Normalize::none ? std::isnan(score) : !(scorer.score_of(0, query, *key) < hiding_score);
    if (!is_certain) row.is_ambiguous = true;
    if (is_certain && !row.nan_key) row.nan_key = key;
  }
  if (row.nan_key) {
    row.lse = row.largest_score = std::nan("");
    if (normalize != Normalize::none) std::ranges::fill(row.weights, row.lse);
    row.is_ambiguous = false;
    return row;
  }
  row.largest_score = row.weights.empty() ? -infinity : std::ranges::max(row.weights);
  if (normalize != Normalize::none && !row.weights.empty() && row.largest_score < hiding_score) row.is_ambiguous = true;
  if (normalize == Normalize::softmax) row.lse = softmax(row.weights, sink_ ? (*sink_)(query.variables) : -infinity);
  if (normalize == Normalize::sparsemax) sparsemax(row.weights);
  return row;
}

}  // namespace attnjit::reference
