#include "tuner/data/quantise.h"
#include "tuner/reference/kinds.h"
#include "tuner/reference/vectors.h"

namespace attnjit::reference {
namespace {

class Append final : public Reference {
 public:
  explicit Append(const HostBinding& host)
      : host_(&host),
        problem_(&host.problem()),
        rotation_(problem_->definition->formulas.k_norm, host),
        k_scale_(problem_->definition->formulas.k_scale, host),
        v_scale_(problem_->definition->formulas.v_scale, host) {}

  Dims rows() const override { return {1, host_->binding().sizes().query_tokens, problem_->geometry.kv_heads}; }

  std::vector<Expectation> compute(std::int64_t /*outer*/, std::int64_t token, std::int64_t head) override {
    const auto extent = [&](Axis::Role role) {
      const int axis = problem_->operand("k").axis_of(role);
      return axis < 0 ? 1 : host_->extent(problem_->index_of("k"), axis);
    };
    const std::int64_t tokens = extent(Axis::Role::token);
    const std::int64_t slot = host_->index("slots", {token});
    if (slot < 0 || slot >= tokens * extent(Axis::Role::outer)) return {};
    Variables variables = host_->dims();
    variables.set(Var::kv_h, head);
    variables.set(Var::slot, slot);

    std::vector<Expectation> results;
    const auto fresh = [&](std::string_view name) { return read_row(*host_, name, problem_->dtype, {token, head}); };
    const auto store = [&](const char* name, Format format, Vector values, ElementScale* scale) {
      Vector divisors(values.size(), 1);
      if (scale != nullptr) scale->multiply(divisors, variables);
      for (std::size_t d = 0; d < values.size(); ++d) values[d] /= divisors[d];
      results.push_back(
          {name, position_in(problem_->operand(name), slot / tokens, slot % tokens, head), encode_row(format, values)});
    };
    Vector key = fresh("k_new");
    rotation_.apply(key, problem_->has("positions") ? static_cast<double>(host_->index("positions", {token})) : 0);
    store("k", problem_->k_format, key, &k_scale_);
    if (problem_->has("v")) store("v", problem_->v_format, fresh("v_new"), &v_scale_);
    if (problem_->has("k_pe")) store("k_pe", problem_->dtype, fresh("k_pe_new"), nullptr);
    return results;
  }

 private:
  const HostBinding* host_;
  const Problem* problem_;
  Rotation rotation_;
  ElementScale k_scale_, v_scale_;
};

}  // namespace

std::unique_ptr<Reference> append(const HostBinding& host) { return std::make_unique<Append>(host); }

}  // namespace attnjit::reference
