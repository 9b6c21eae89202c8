// Each gradient is a sum over pairs: along the keys for a query, along the queries for a key, and over all of them for
// the spec's own tensors.

#include <algorithm>
#include <cmath>
#include <map>

#include "support/arithmetic.h"
#include "support/elements.h"
#include "support/views.h"
#include "tuner/reference/kinds.h"
#include "tuner/reference/pair_gradients.h"

namespace attnjit::reference {
namespace {

using Row = PairGradients::Row;
using Pair = PairGradients::Pair;

/// One row of a gradient.
class RowSum {
 public:
  explicit RowSum(std::int64_t length) : values_(static_cast<std::size_t>(length)) {}

  void add(std::size_t d, const Term& term) {
    values_[d] += term.value;
    squares_ += term.size * term.size;
  }
  /// To as many elements as `vector` has.
  void add(const Term& factor, const Vector& vector) {
    for (std::size_t d = 0; d < vector.size(); ++d) add(d, factor * vector[d]);
  }

  /// Small values are no more precise than the type's least normal one.
  Expectation expect(const Operand& input, const Dims& position) const {
    const double least = least_normal(float_format(input.dtype)) * std::sqrt(static_cast<double>(values_.size()));
    return {gradient_name(input.name), position, values_,
            std::isfinite(squares_) ? std::max(std::sqrt(squares_), least) : infinity};
  }

 private:
  Vector values_;
  double squares_ = 0;
};

class Gradients : public Reference {
 public:
  explicit Gradients(const HostBinding& host)
      : host_(host),
        problem_(host.problem()),
        geometry_(problem_.geometry),
        sizes_(host.binding().sizes()),
        pairs_(host) {}

 protected:
  void for_keys(const Row& row, const std::function<void(const Pair&)>& visit) {
    for (std::int64_t k_idx = 0; k_idx < row.query.kv_len; ++k_idx) {
      if (const auto pair = pairs_.pair(row, k_idx)) visit(*pair);
    }
  }

  /// Those of `sums`, by name, whose tensor the problem has.
  std::vector<Expectation> expect(const std::map<std::string, const RowSum*>& sums, const Dims& row) const {
    std::vector<Expectation> expected;
    for (const auto& [name, sum] : sums) {
      if (!problem_.has(name)) continue;
      const Operand& input = problem_.operand(name);
      expected.push_back(sum->expect(input, position_in(input, row[0], row[1], row[2])));
    }
    return expected;
  }

  const HostBinding& host_;
  const Problem& problem_;
  const Geometry& geometry_;
  Sizes sizes_;
  PairGradients pairs_;
};

class QueryGradients final : public Gradients {
 public:
  using Gradients::Gradients;

  Dims rows() const override { return pairs_.scorer.query_rows(); }
  double products_per_row() const override { return 3 * static_cast<double>(sizes_.kv_len); }

  std::vector<Expectation> compute(std::int64_t outer, std::int64_t token, std::int64_t head) override {
    RowSum q(geometry_.head_dim);
    RowSum q_pe(geometry_.pe_dim);
    if (const auto row = pairs_.row(outer, token, head)) {
      for_keys(*row, [&](const Pair& pair) {
        const Term factor = pair.grad_s * row->query.scale;
        q.add(factor, pairs_.scorer.stored("k", pair.key));
        if (problem_.has("k_pe")) q_pe.add(factor, pairs_.scorer.stored("k_pe", pair.key));
      });
    }
    return expect({{"q", &q}, {"q_pe", &q_pe}}, {outer, token, head});
  }
};

class KeyGradients final : public Gradients {
 public:
  using Gradients::Gradients;

  Dims rows() const override { return {is_ragged() ? 1 : sizes_.batch, sizes_.kv_len, geometry_.kv_heads}; }
  double products_per_row() const override { return 6 * static_cast<double>(sizes_.query_tokens * geometry_.group()); }

  std::vector<Expectation> compute(std::int64_t outer, std::int64_t token, std::int64_t kv_head) override {
    RowSum k(geometry_.head_dim);
    RowSum v(geometry_.value_dim);
    for_queries({outer, token, kv_head}, [&](const Row& row, const Pair& pair) {
      k.add(pair.grad_s * row.query.scale, row.query.vector);
      (problem_.modes().value_is_key ? k : v).add(pair.weight, row.grad_values);
    });
    std::vector<Expectation> expected = expect({{"k", &k}, {"v", &v}}, {outer, token, kv_head});
    if (!problem_.has("k_pe")) return expected;

    const std::int64_t heads =
        host_.extent(problem_.index_of("k_pe"), problem_.operand("k_pe").axis_of(Axis::Role::head));
    if (kv_head >= heads) return expected;
    RowSum k_pe(geometry_.pe_dim);
    for (std::int64_t sharer = kv_head; sharer < geometry_.kv_heads; sharer += heads) {
      for_queries({outer, token, sharer}, [&](const Row& row, const Pair& pair) {
        k_pe.add(pair.grad_s * row.query.scale, row.query.pe_vector);
      });
    }
    expected.push_back(expect({{"k_pe", &k_pe}}, {outer, token, kv_head}).front());
    return expected;
  }

 private:
  bool is_ragged() const { return problem_.modes().kv_layout == Layout::ragged; }

  /// The pairs that read this row of the cache.
  void for_queries(const Dims& stored, const std::function<void(const Row&, const Pair&)>& visit) {
    for (std::int64_t b = 0; b < sizes_.batch; ++b) {
      const Scorer::Range keys = pairs_.scorer.key_storage(b);
      const std::int64_t k_idx = stored[1] - keys.begin;
      if (is_ragged() ? k_idx < 0 || k_idx >= keys.length : b != stored[0]) continue;
      const Scorer::Range tokens = pairs_.scorer.query_storage(b);
      const std::int64_t outer = problem_.modes().q_layout == Layout::dense ? b : 0;
      for (std::int64_t i = 0; i < tokens.length * geometry_.group(); ++i) {
        const std::int64_t head = stored[2] * geometry_.group() + i % geometry_.group();
        const auto row = pairs_.row(outer, tokens.begin + i / geometry_.group(), head);
        if (!row) continue;
        if (const auto pair = pairs_.pair(*row, k_idx)) visit(*row, *pair);
      }
    }
  }
};

class TensorGradients final : public Gradients {
 public:
  explicit TensorGradients(const HostBinding& host)
      : Gradients(host),
        formulas_(problem_.definition->formulas),
        scale_slopes_(formulas_.scale, host),
        sink_slopes_(formulas_.sink, host),
        out_scale_slopes_(formulas_.out_scale, host) {
    if (formulas_.sink) sink_.emplace(formulas_.sink, host);
  }

  static std::vector<int> tensors_of(const Problem& problem) {
    std::vector<int> tensors;
    for (int index = 0; index < std::ssize(problem.definition->tensors); ++index) {
      if (problem.operand(index).present && is_float(problem.operand(index).dtype)) tensors.push_back(index);
    }
    return tensors;
  }

  Dims rows() const override { return {1, 1, 1}; }
  bool sums_many_rows() const override { return true; }
  double products_per_row() const override {
    const auto keys = static_cast<double>(sizes_.kv_len);
    const bool is_ragged = problem_.modes().kv_layout == Layout::ragged;
    return static_cast<double>(count_elements(pairs_.scorer.query_rows())) * keys /
           static_cast<double>(is_ragged ? std::max<std::int64_t>(sizes_.batch, 1) : 1);
  }

  std::vector<Expectation> compute(std::int64_t /*outer*/, std::int64_t /*token*/, std::int64_t /*head*/) override {
    sums_.clear();
    for (const int tensor : tensors_of(problem_)) {
      const std::int64_t elements = count_elements(shape(tensor));
      if (elements > 0)
        sums_[tensor].assign(static_cast<std::size_t>(elements / length(tensor)), RowSum(length(tensor)));
    }
    const Dims rows = pairs_.scorer.query_rows();
    for (std::int64_t i = 0; i < count_elements(rows); ++i) {
      const Dims at = unravel(i, rows);
      if (const auto row = pairs_.row(at[0], at[1], at[2])) add_row(*row);
    }
    std::vector<Expectation> expected;
    for (const auto& [tensor, sums] : sums_) {
      for (std::int64_t i = 0; const RowSum& sum : sums)
        expected.push_back(sum.expect(problem_.operand(tensor), unravel(i++ * length(tensor), shape(tensor))));
    }
    return expected;
  }

 private:
  const Dims& shape(int tensor) const { return host_.binding().view(tensor)->shape; }
  std::int64_t length(int tensor) const { return shape(tensor).empty() ? 1 : shape(tensor)[shape(tensor).size() - 1]; }

  /// Passes the gradient of a formula on to the tensors that it reads.
  void add(Slopes& slopes, const Variables& variables, const Term& gradient) {
    slopes.of_tensors(variables, [&](int tensor, std::int64_t element, double slope) {
      RowSum& sum = sums_.at(tensor)[static_cast<std::size_t>(element / length(tensor))];
      sum.add(static_cast<std::size_t>(element % length(tensor)), gradient * slope);
    });
  }

  void add_row(const Row& row) {
    Variables variables = row.query.variables;
    std::vector<Term> out(row.grad_out.size());  // Before `out_scale`.
    for_keys(row, [&](const Pair& pair) {
      add(pairs_.score_slopes, pair.key.variables, pair.grad_score);
      add(scale_slopes_, variables, pair.grad_s * pair.product);
      if (!formulas_.out_scale.depends_on(uses_tensor)) return;
      for (std::size_t d = 0; const double value : pairs_.value(pair)) {
        const Term term = pair.weight * value;
        out[d] = {out[d].value + term.value, std::hypot(out[d].size, term.size)};
        ++d;
      }
    });
    if (const double weight = sink_ ? std::exp((*sink_)(variables)-row.lse) : 0; weight != 0)
      add(sink_slopes_, variables, row.delta * -weight);
    const double dropout_scale = pairs_.dropout.scale(variables);
    for (std::size_t d = 0; d < out.size(); ++d) {
      variables[Var::d] = static_cast<double>(d);
      if (out[d].size != 0) add(out_scale_slopes_, variables, out[d] * (row.grad_out[d] * dropout_scale));
    }
  }

  const Formulas& formulas_;
  Slopes scale_slopes_, sink_slopes_, out_scale_slopes_;
  std::optional<Evaluator> sink_;
  std::map<int, std::vector<RowSum>> sums_;  ///< By tensor, then row.
};

}  // namespace

Reference::Parts backward(const HostBinding& host) {
  Reference::Parts parts;
  parts.push_back(std::make_unique<QueryGradients>(host));
  parts.push_back(std::make_unique<KeyGradients>(host));
  if (!TensorGradients::tensors_of(host.problem()).empty()) parts.push_back(std::make_unique<TensorGradients>(host));
  return parts;
}

}  // namespace attnjit::reference
