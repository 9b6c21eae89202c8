#include <cmath>
#include <limits>

#include "support/arithmetic.h"
#include "tuner/reference/kinds.h"
#include "tuner/reference/row_weights.h"

namespace attnjit::reference {
namespace {

/// A row of `weights`, and whether the language leaves it open.
struct KeyWeights {
  Vector values;
  bool is_open = false;
  std::optional<std::size_t> nan_key{};  ///< What is certain even so.
};

class Weights : public Reference {
 public:
  explicit Weights(const HostBinding& host)
      : host_(&host), weigher_(host), keys_(static_cast<std::size_t>(host.binding().output_keys())) {}

  Dims rows() const override { return weigher_.scorer.query_rows(); }
  double products_per_row() const override { return weigher_.keys_per_row(); }

  std::vector<Expectation> compute(std::int64_t outer, std::int64_t token, std::int64_t head) override {
    const auto query = weigher_.scorer.query(outer, token, head);
    KeyWeights row = query ? weigh(*query, outer, token) : KeyWeights{Vector(keys_)};
    const Problem& problem = host_->problem();
    Dims position = position_in(problem.operand("weights"), outer, token, head);
    // Below its type's normal numbers, a weight keeps only an absolute accuracy.
    const double least = problem.out_format == Format::f16 ? 0x1p-14 : std::numeric_limits<float>::min();
    const double magnitude = row.is_open ? infinity : least * std::sqrt(keys_);
    std::vector<Expectation> expected = {{"weights", position, std::move(row.values), magnitude}};
    if (row.nan_key) {
      position[position.size() - 1] = static_cast<std::int64_t>(*row.nan_key);
      expected.push_back({"weights", position, {std::nan("")}});
    }
    return expected;
  }

 protected:
  KeyWeights weigh(const Scorer::Query& query, std::int64_t outer, std::int64_t token) {
    const RowWeights row = weigher_.weigh(query, outer, token);
    KeyWeights result{Vector(keys_), row.is_ambiguous || row.nan_key};
    const auto place_of = [&](const Scorer::Key& key) {
      const auto k_idx = static_cast<std::size_t>(key.variables[Var::k_idx]);
      return k_idx < keys_ && weigher_.dropout.keeps(key.variables) ? std::optional(k_idx) : std::nullopt;
    };
    const double scale = weigher_.dropout.scale(query.variables);
    for (std::size_t i = 0; i < row.keys.size(); ++i) {
      if (const auto place = place_of(row.keys[i])) result.values[*place] = row.weights[i] * scale;
    }
    if (row.nan_key) result.nan_key = place_of(*row.nan_key);
    return result;
  }

  const HostBinding* host_;
  Weigher weigher_;
  std::size_t keys_;
};

/// A total needs every query of its sequence.
class KeyTotals final : public Weights {
 public:
  using Weights::Weights;

  Dims rows() const override { return {host_->binding().sizes().batch, 1, Weights::rows()[2]}; }
  bool sums_many_rows() const override { return true; }
  double products_per_row() const override {
    return Weights::products_per_row() * static_cast<double>(Weights::rows()[1]);
  }

  std::vector<Expectation> compute(std::int64_t b, std::int64_t /*token*/, std::int64_t head) override {
    const std::int64_t outer = host_->problem().modes().q_layout == Layout::dense ? b : 0;
    const auto [begin, length] = weigher_.scorer.query_storage(b);
    Expectation total{"key_totals", {b, head, 0}, Vector(keys_)};
    for (std::int64_t token = begin; token < begin + length; ++token) {
      const auto query = weigher_.scorer.query(outer, token, head);
      if (!query) continue;
      const KeyWeights row = weigh(*query, outer, token);
      for (std::size_t key = 0; key < keys_; ++key) {
        total.values[key] += row.values[key];
        total.magnitude = std::hypot(total.magnitude, row.is_open ? infinity : row.values[key]);
      }
    }
    return {total};
  }
};

}  // namespace

Reference::Parts weights(const HostBinding& host) {
  Reference::Parts parts;
  parts.push_back(std::make_unique<Weights>(host));
  parts.push_back(std::make_unique<KeyTotals>(host));
  return parts;
}

}  // namespace attnjit::reference
