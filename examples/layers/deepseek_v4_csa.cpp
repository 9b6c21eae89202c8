// DeepSeek V4's compressed sparse attention: overlapping compressors, the indexer, sparse attention with sinks over
// the 512 entries that it picks, and a merge with the window.

#include "deepseek_v4.h"

namespace example::v4 {
namespace {

constexpr int tokens = 2401, ratio = 4, index_heads = 64, index_dim = 128, top_k = 512;

Outcome layer(Session& session) {
  const Matrix hidden = random_matrix(tokens, hidden_dim);
  const Matrix last = slice(hidden, tokens - queries, queries);
  const Compressor entries(hidden, head_dim, ratio, true);
  const Compressor index_keys(hidden, index_dim, ratio, true);
  const Matrix index_q = reshaped(project(last, index_heads * index_dim), index_dim);
  const Matrix weights = project(last, index_heads);
  const Attention attention(hidden);

  const attnjit::TensorView seq_lens = session.upload({{tokens}}, {1}, attnjit::DType::i32);
  const attnjit::TensorView indices = session.empty(attnjit::DType::i32, {1, queries, 1, top_k});
  session.run("deepseek-v4-indexer", {{"q", session.upload(index_q, {1, queries, index_heads, index_dim})},
                                      {"weights", session.upload(weights, {1, queries, index_heads})},
                                      {"k", index_keys.compute(session)},
                                      {"seq_lens", seq_lens},
                                      {"indices", indices}});
  const Matrix actual = attention.compute(
      session, "deepseek-v4-csa", {{"k", entries.compute(session)}, {"seq_lens", seq_lens}, {"indices", indices}});

  const Matrix exact_entries = entries.state_directly();
  const Matrix exact_keys = index_keys.state_directly();
  Matrix expected;
  for (int query = 0; query < queries; ++query) {
    const Matrix own_heads = slice(index_q, query * index_heads, index_heads);
    Vector totals;
    for (int entry = 0; entry < (tokens - queries + query) / ratio; ++entry)
      totals.push_back(lightning_score(own_heads, weights[query], exact_keys[entry]));
    Matrix chosen;
    for (const int entry : best(totals, top_k)) chosen.push_back(exact_entries[entry]);
    attention.state_directly(query, chosen, expected);
  }
  return {actual, expected};
}

}  // namespace
}  // namespace example::v4

int main(int count, char** arguments) {
  return example::check_layer({arguments, arguments + count}, example::v4::layer);
}
