// DeepSeek V4's heavily compressed attention: every 128 tokens become one entry, attention with sinks reads all the
// entries, the window is merged in, and groups of heads are projected apart before the output's projection.

#include "deepseek_v4.h"

namespace example::v4 {
namespace {

constexpr int tokens = 1025, ratio = 128, groups = 8, group_inputs = heads / groups * head_dim, group_rank = 16;

/// Plain matrix products, which stay with the caller.
class OutputProjection {
 public:
  OutputProjection() {
    for (int group = 0; group < groups; ++group) by_group_.push_back(random_matrix(group_inputs, group_rank));
  }

  Matrix operator()(const Matrix& heads_out) const {
    Matrix narrowed;
    for (const Vector& group : reshaped(heads_out, group_inputs))
      narrowed.push_back(product({group}, by_group_[narrowed.size() % groups])[0]);
    return product(reshaped(narrowed, groups * group_rank), to_hidden_);
  }

 private:
  std::vector<Matrix> by_group_;
  Matrix to_hidden_ = random_matrix(groups * group_rank, hidden_dim);
};

Outcome layer(Session& session) {
  const Matrix hidden = random_matrix(tokens, hidden_dim);
  const Compressor entries(hidden, head_dim, ratio, false);
  const Attention attention(hidden);
  const OutputProjection output;

  const attnjit::TensorView seq_lens = session.upload({{tokens}}, {1}, attnjit::DType::i32);
  const Matrix actual =
      attention.compute(session, "deepseek-v4-hca", {{"k", entries.compute(session)}, {"seq_lens", seq_lens}});

  const Matrix exact_entries = entries.state_directly();
  Matrix expected;
  for (int query = 0; query < queries; ++query)
    attention.state_directly(query, slice(exact_entries, 0, (tokens - queries + query) / ratio), expected);
  return {output(actual), output(expected)};
}

}  // namespace
}  // namespace example::v4

int main(int count, char** arguments) {
  return example::check_layer({arguments, arguments + count}, example::v4::layer);
}
